"""The page in headless Chromium."""

import re

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.support.browsing import emulate, find, follow, serving, text_of, texts_of, wait_for
from tests.web.conftest import LONG, SCRIPT
from tradex.jobs import local

# What sticks out of the screen or its box, the lowest contrast of any text as WCAG reckons it, and the background.
LOOKS = """
const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((c) => c / 255)
  .map((c) => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
  .reduce((sum, c, n) => sum + c * [0.2126, 0.7152, 0.0722][n], 0.05);
const behind = (e) => { const c = getComputedStyle(e).backgroundColor;
  return c === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : c; };
const contrast = (e) => { const ratio = light(getComputedStyle(e).color) / light(behind(e));
  return Math.max(ratio, 1 / ratio); };
const isCut = (e) => e.scrollWidth > e.clientWidth + 1;
const spills = (e) => e.getBBox().width * 1.06 > e.parentElement.querySelector("rect").getBBox().width;
const all = (selector) => [...document.querySelectorAll(selector)];
requestAnimationFrame(() => arguments[0]([
  [...all("html, .scroll, .card, .facts, .verdict").filter(isCut), ...all(".node .title").filter(spills)]
    .map((e) => e.outerHTML.slice(0, 80)),
  Math.min(...all("body :not(svg *)").map(contrast)),
  getComputedStyle(document.body).backgroundColor]));
"""


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def tab_to(browser, text):
    for _ in range(60):
        press(browser, Keys.TAB)
        if browser.execute_script("return document.activeElement.textContent") == text:
            return
    pytest.fail(f"the keyboard does not reach {text}")


def test_no_view_cuts_anything_off_or_needs_the_trade_s_words_and_each_reads_in_light_and_dark(browser, shown, views):
    backgrounds = set()
    for path in views:
        browser.get(shown.address + path)
        for width, scheme in ((360, "light"), (1280, "dark")):
            emulate(browser, width, scheme)
            cut, contrast, background = browser.execute_async_script(LOOKS)
            assert cut == [] and contrast >= 4.5, (path, width)
            backgrounds.add(background)
        assert not re.search(r"(?i)watermark|cutoff|projec(ted|tion)|chunk|barrier|\.\d{9}", text_of(browser)), path
        fetched = browser.execute_script("return performance.getEntriesByType('resource').map((r) => r.name)")
        assert fetched and all(url.startswith(shown.address) for url in fetched)
    assert len(backgrounds) == 2


def test_markup_in_a_name_a_cell_or_an_error_shows_as_text(browser, shown):
    places = {
        "/": ".concerns li",
        "/series": "tbody",
        f"/search?q={SCRIPT}": "h1",
        f"/datasets/sales?has.<b>note={SCRIPT}&sort=<b>note": ".chip",
        f"/compare?with=rates:{SCRIPT}&with=doubled": ".legend",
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
    find(browser, "main [name=q]").send_keys("doub", Keys.ENTER)
    wait_for(browser, "#rows", "Search Filter Metrics")
    tab_to(browser, "doubled")
    press(browser, Keys.ENTER)
    wait_for(browser, "h1", "doubled")
    tab_to(browser, "15 Jan 2025, 12:00")
    press(browser, Keys.ENTER)
    wait_for(browser, "main", "1 value revised since 15 Jan 2025")
    find(browser, ".chart").send_keys(Keys.END)
    assert text_of(browser, ".readout") == "3 Jan 2025 16 then: not yet known"
    press(browser, Keys.LEFT)
    assert text_of(browser, ".readout") == "2 Jan 2025 14 then: 12"


def test_the_pointer_reads_a_chart_as_of_a_chosen_date(browser, shown):
    browser.get(f"{shown.address}/series/rates?code=A")
    browser.execute_script("document.querySelector('[name=as_of]').value = '2025-01-16'")
    find(browser, ".beside button").click()
    wait_for(browser, ".legend", "As known on 16 Jan 2025")
    ActionChains(browser, duration=0).move_to_element(find(browser, ".chart")).perform()
    assert text_of(browser, ".readout") == "2 Jan 2025 7 then: 6"


def test_two_thousand_series_and_a_million_rows_make_small_pages(browser, large):
    for path in ("/", "/datasets/wide", "/reports/all", "/series"):
        browser.get(large.address + path)
        assert browser.execute_script("return document.querySelectorAll('*').length") < 2000
    find(browser, "main [name=q]").send_keys("s1999", Keys.ENTER)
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
        assert "paid sales Shard 1: 1 of 1 Done Shard 2: 1 of 1 Done" in text_of(browser, ".stages")


def test_search_finds_a_series_by_its_name_and_a_metric_by_its_description(browser, shown):
    browser.get(shown.address)
    find(browser, ".top [name=q]").send_keys("argentina", Keys.ENTER)
    wait_for(browser, "tbody", "ARG Argentina lands 5")
    for words, found in (("peru", ["PER"]), ("TENTH series", ["tenth"]), ("lands&sort=latest", ["PER", "ARG"])):
        browser.get(f"{shown.address}/series?q={words}")
        assert texts_of(browser, "td.name") == found


def test_a_table_is_filtered_sorted_and_downloaded_without_typing_an_address(browser, shown):
    browser.get(f"{shown.address}/datasets/tills")
    find(browser, ".filter summary").click()
    for field, keys in (("column", "amount"), ("test", "is at l"), ("value", f"25{Keys.ENTER}")):
        find(browser, f".filter [name={field}]").send_keys(keys)
    wait_for(browser, "#rows", "amount is at least 25 3 rows found")
    follow(browser, "amount", "#rows thead")
    assert texts_of(browser, "#rows td:last-child") == ["1,234.50", "40.00", "25.00"]
    find(browser, "#rows [name=q]").send_keys("bath", Keys.ENTER)
    wait_for(browser, "#rows", "2 rows found")
    saved = shown.client.get(find(browser, ".downloads [href$='format=json']").get_attribute("href")).json()
    assert sorted(row["amount"] for row in saved) == [25, 1234.5]


def test_runs_are_filtered_by_outcome(browser, shown):
    browser.get(f"{shown.address}/runs")
    find(browser, "[name=status]").send_keys("Failed")
    find(browser, "main button").click()
    wait_for(browser, "tbody", "broken Load Failed")
    browser.get(f"{shown.address}/runs?status=failed")
    assert texts_of(browser, "td.name a") == ["broken"] * 2


def test_a_long_chart_reaches_every_point_and_zooms_to_a_dragged_or_typed_range(browser, shown):
    browser.get(f"{shown.address}/series/prices?code=DAILY")
    chart = find(browser, ".chart")
    chart.send_keys(Keys.HOME, Keys.RIGHT, Keys.RIGHT, Keys.RIGHT)
    assert text_of(browser, ".readout") == "4 Jan 2010 3"
    ActionChains(browser, duration=0).drag_and_drop_by_offset(chart, 70, 0).perform()
    wait_for(browser, "#rows tbody", "2018")
    assert find(browser, "[name=from][type=date]").get_attribute("value").startswith("2017-0")
    browser.get(f"{shown.address}/series/prices?code=DAILY&from=2010-01-02&to=2010-01-03")
    assert texts_of(browser, "#rows td:nth-child(2)") == ["2", "1"]


def test_series_are_compared_and_a_report_is_drawn(browser, shown):
    browser.get(f"{shown.address}/series/lands?code=ARG")
    find(browser, "[name=add]").send_keys("perú", Keys.ENTER)
    wait_for(browser, ".legend", "ARG PER")
    find(browser, ".chart").send_keys(Keys.HOME)
    assert text_of(browser, ".readout") == "1 Jan 2000 ARG 1 PER 9"
    browser.get(f"{shown.address}/reports/daily")
    find(browser, ".chart").send_keys(Keys.HOME)
    assert text_of(browser, ".readout") == "2 Jan 2025 total 10.5"
    browser.get(f"{shown.address}/reports/{LONG}")
    # The sale in Leeds on 9 January waits for Bath.
    assert text_of(browser, ".bars") == "Bath 1,259,500,000 Leeds 10,000,000"


def test_one_value_leads_to_its_releases(browser, shown):
    browser.get(f"{shown.address}/series/output?code=GDP&q=1+Feb+2024")
    follow(browser, "Releases")
    assert texts_of(browser, "td:not(:last-child)") == [
        *("1 Apr 2024", "2.0", "1 Jun 2024"),
        *("1 Jun 2024", "2.5", "Today's figure"),
    ]


def test_what_changed_marks_the_cell_first_and_names_the_file_and_a_version_opens(browser, shown):
    browser.get(f"{shown.address}/datasets/tills")
    follow(browser, "What changed")
    assert texts_of(browser, "th")[:3] == ["Change", "id", "amount"]
    assert texts_of(browser, ".changed > *") == ["20.00", "25.00"]
    assert texts_of(browser, "#files code") == ["tills/b.csv"]
    follow(browser, "the version of 15 Jan")
    assert "An earlier version" in text_of(browser, ".heading")
    assert texts_of(browser, "#rows td:last-child") == ["10.00", "20.00", "1,234.50", "40.00"]
    assert ",20.00" in shown.client.get(find(browser, ".downloads [href$='format=csv']").get_attribute("href")).text
    browser.get(f"{shown.address}/changes/{LONG}")
    assert texts_of(browser, "#files code") == ["tills/b.csv"]


def test_the_page_shows_who_is_late_and_checks_alerts_exports_history_and_code(browser, shown):
    expected = {
        "/datasets/tills": ["Bath Late 3 Jan 2025", "Each row has amount > 0", "does not hold for 1 row"],
        f"/reports/{LONG}": ["still waiting for Bath", "SELECT shop, sum(amount)", "total > 5 On", "was redone"],
        "/reports/listed": ["def same(rows):"],
        "/exports/finance": ["out/", "daily"],
        "/history/tills?q=bath&max.amount=99": ["20.00 2025-01-15 12:00:00 2025-01-20 12:00:00", "25.00"],
        "/metrics/tenth": ["Latest value 1.2361 dated"],
    }
    for path, texts in expected.items():
        browser.get(shown.address + path)
        said = text_of(browser)
        assert [text for text in texts if text not in said] == [] and "hidden" not in said, said


def test_a_password_is_asked_once_and_then_the_page_that_was_wanted_opens(browser, shown, monkeypatch):
    monkeypatch.setenv("TRADEX_PAGE_PASSWORD", "schön & gut")
    with serving(shown.project()) as address:
        browser.get(f"{address}/series/lands?code=ARG")
        assert "ARG" not in text_of(browser, "body") and "script" not in text_of(browser, "body")
        find(browser, "[type=password]").send_keys("schon", Keys.ENTER)
        wait_for(browser, "main", "That is not the password")
        find(browser, "[type=password]").send_keys("schön & gut", Keys.ENTER)
        wait_for(browser, "main", "Argentina")
        browser.get(f"{address}/exports/finance")
        assert text_of(browser, "h1") == "finance"
    assert all("401" in line["message"] for line in browser.get_log("browser"))
