"""The page in headless Chromium."""

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.support.browsing import emulate, serving
from tradex.jobs import local

# The lowest contrast of any text against what is behind it, as WCAG reckons it.
WORST_CONTRAST = """
const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((c) => c / 255)
  .map((c) => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
  .reduce((sum, c, n) => sum + c * [0.2126, 0.7152, 0.0722][n], 0.05);
const behind = (e) => { const c = getComputedStyle(e).backgroundColor;
  return c === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : c; };
return Math.min(...[...document.querySelectorAll("body :not(svg *)")].map((e) => {
  const ratio = light(getComputedStyle(e).color) / light(behind(e)); return Math.max(ratio, 1 / ratio); }));
"""


def find(browser, selector):
    return browser.find_element("css selector", selector)


def wait_for(browser, selector, text):
    script = "return document.querySelector(arguments[0])?.textContent ?? ''"
    WebDriverWait(browser, 60, 0.05).until(lambda _: text in browser.execute_script(script, selector))


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def tab_to(browser, text):
    for _ in range(60):
        press(browser, Keys.TAB)
        if browser.execute_script("return document.activeElement.textContent") == text:
            return
    pytest.fail(f"the keyboard does not reach {text}")


def test_every_view_fits_a_phone_and_can_be_read_in_light_and_dark(browser, shown, views):
    backgrounds = set()
    for path in views:
        browser.get(shown.address + path)
        for width, scheme in ((360, "light"), (1200, "dark")):
            emulate(browser, width, scheme)
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width, path
            assert browser.execute_script(WORST_CONTRAST) >= 4.5, (path, scheme)
            backgrounds.add(browser.execute_script("return getComputedStyle(document.body).backgroundColor"))
        fetched = browser.execute_script("return performance.getEntriesByType('resource').map((r) => r.name)")
        assert fetched and all(url.startswith(shown.address) for url in fetched)
    assert len(backgrounds) == 2


def test_markup_in_a_name_a_cell_or_an_error_shows_as_text(browser, shown):
    places = {
        "/": ".concerns li",
        "/series": "tbody",
        "/datasets/sales": "#rows tbody",
        "/datasets/sales/quarantined": "tbody",
    }
    for path, selector in places.items():
        browser.get(shown.address + path)
        assert "<script>alert(1)</script>" in find(browser, selector).text
        assert browser.execute_script("return document.scripts.length") == 1


def test_the_keyboard_leads_from_the_overview_to_a_revised_value(browser, shown):
    browser.get(shown.address)
    assert find(browser, "h1").text == "Some numbers are out of date: broken is failing"
    tab_to(browser, "doubled")
    press(browser, Keys.ENTER)
    wait_for(browser, "h1", "doubled")
    tab_to(browser, "15 Jan 2025, 12:00")
    press(browser, Keys.ENTER)
    wait_for(browser, "main", "1 value revised since 15 Jan 2025")
    find(browser, ".chart").send_keys(Keys.END)
    assert find(browser, ".readout").text == "3 Jan 2025 16 then: not yet known"
    press(browser, Keys.LEFT)
    assert find(browser, ".readout").text == "2 Jan 2025 14 then: 12"


def test_the_pointer_reads_a_chart_as_of_a_chosen_date(browser, shown):
    browser.get(f"{shown.address}/series/rates?code=A")
    browser.execute_script("document.querySelector('[name=as_of]').value = '2025-01-16'")
    find(browser, "#chart button").click()
    wait_for(browser, ".legend", "As known on 16 Jan 2025")
    ActionChains(browser, duration=0).move_to_element(find(browser, ".chart")).perform()
    assert find(browser, ".readout").text == "2 Jan 2025 7 then: 6"


def test_two_thousand_series_and_a_million_rows_make_small_pages(browser, large):
    for path in ("/", "/datasets/wide", "/reports/all", "/series"):
        browser.get(large.address + path)
        assert browser.execute_script("return document.querySelectorAll('*').length") < 2000
    find(browser, "[name=q]").send_keys("s1999", Keys.ENTER)
    wait_for(browser, "tbody", "2,008")
    browser.get(f"{large.address}/reports/all")
    find(browser, "[name=page]").send_keys(Keys.BACKSPACE, Keys.DELETE, "20000", Keys.ENTER)
    wait_for(browser, ".pager", "999,951–1,000,000 of 1,000,000")
    browser.get(large.address)
    assert "100 metrics" in find(browser, ".graph").text


def test_a_job_moves_on_without_a_reload(browser, site):
    site.configure("""
        datasets: {sales: {source: {files: a.csv}, event_time: at}}
        filters: {paid: amount > 0}
        reports: {kept: {from: sales, filters: [paid]}}
    """)
    site.put("a.csv", "at,amount\n2025-01-01,1\n2025-02-01,2\n")
    project = site.project()
    job = project._workspace.orders().run(())
    with serving(project) as address:
        browser.get(f"{address}/runs/{job}")
        heading = find(browser, ".heading")
        assert "Running" in heading.text
        local.drive(project._workspace.backend, job)
        wait_for(browser, ".heading", "Succeeded")
        assert "Succeeded" in heading.text
        assert "paid sales 1/1 Forwarded 1/1 Forwarded" in " ".join(find(browser, ".stages").text.split())
