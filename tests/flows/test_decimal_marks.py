"""A file whose numbers fit either decimal mark, beside files that show one."""

import pytest

COMMA = 'date,amount\n2024-01-01,"1.200,50"\n2024-01-02,"7,25"\n'
POINT = 'date,amount\n2024-01-01,"1,200.50"\n2024-01-02,7.25\n'
EITHER = "date,amount\n2024-01-03,1.500\n"
WARNING = "in in/either.csv were read with a decimal point on a guess"
kinds = pytest.mark.parametrize("kind", ["table", "series"])


def configure(site, kind, settings=""):
    site.configure(f"datasets:\n  sales: {{kind: {kind}, source: {{files: in/*.csv}}, {settings}}}")


def load(site, name, text):
    site.put(f"in/{name}.csv", text)
    return site.cli("run").err


@kinds
@pytest.mark.parametrize("order", [1, -1])
def test_a_guess_against_another_files_mark_is_told_and_the_hint_mends_it(site, kind, order):
    configure(site, kind)
    first, second = (load(site, *file) for file in [("comma", COMMA), ("either", EITHER)][::order])
    assert "guess" not in first and WARNING in second and 'set read: {decimal: ","}' in second
    configure(site, kind, 'read: {decimal: ","}')
    assert "guess" not in load(site, "more", "date,amount\n2024-01-04,2.000\n")
    assert sum(float(row[-1]) for row in site.rows("sales")) == 1200.5 + 7.25 + 1500 + 2000


def test_the_files_of_one_snapshot_are_compared(site):
    configure(site, "table", "load: snapshot")
    site.put("in/comma.csv", COMMA)
    assert WARNING in load(site, "either", EITHER)


@kinds
def test_a_guess_that_agrees_with_the_last_mark_shown_is_not_told(site, kind):
    configure(site, kind)
    files = {"comma": COMMA, "point": POINT.replace("2024", "2025"), "either": EITHER}
    assert all("guess" not in load(site, name, text) for name, text in files.items())


@kinds
def test_a_number_of_json_is_no_guess(site, kind):
    site.configure(f"datasets:\n  sales: {{kind: {kind}, source: {{files: in/*}}}}")
    load(site, "comma", COMMA)
    site.put("in/later.json", '[{"date": "2024-01-03", "amount": 1.125}]')
    assert "guess" not in site.cli("run").err


def test_a_file_that_shows_its_mark_once_corrected_is_not_told(site):
    configure(site, "table", "load: replace_file")
    load(site, "either", EITHER)
    assert "guess" not in load(site, "either", EITHER + '2024-01-04,"2,50"\n')
    assert [float(row[-1]) for row in site.rows("sales")] == [1500, 2.5]
