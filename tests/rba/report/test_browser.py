"""The page in real Chromium. Skipped where none is on PATH."""

import shutil

import pytest

from tests.rba.report.pages import page, summary

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")]


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.fixture
def visit(browser, tmp_path):
    tab, trouble = browser.new_page(), []
    tab.on("console", lambda message: trouble.append(message.text))
    tab.on("pageerror", trouble.append)
    tab.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))

    def go(name):
        (tmp_path / "report.html").write_text(page(name), encoding="utf-8")
        tab.goto((tmp_path / "report.html").as_uri())
        return tab

    yield go
    tab.close()
    assert not trouble


def assert_fits(tab):
    tab.evaluate("document.querySelectorAll('.fold').forEach(fold => fold.open = true)")
    for width in (360, 1280):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        sizes = tab.evaluate(
            "[...document.querySelectorAll('svg')].map(s => s.getBoundingClientRect().width)"
        )
        assert len(sizes) >= 4 and min(sizes) > 300


def test_the_census_page_fits_and_its_dots_have_names(visit):
    tab = visit("census")
    assert_fits(tab)
    assert "5,000 new items held out, by sex" in tab.inner_text("h1")
    tips = tab.locator("svg").first.locator(".dot title").all_text_contents()
    assert len(tips) == 11 and any(tip.startswith("Craft-repair: Male 100%") for tip in tips)


def test_a_long_table_sorts_searches_and_unfolds(visit):
    tab = visit("simulated")
    tab.click("#changes > summary")
    table, tools = tab.locator("#label-table"), tab.locator(".tools:has(+ .scroll #label-table)")
    rows = table.locator("tbody tr")
    assert rows.count() == 20
    tools.get_by_text("Show all").click()
    assert rows.count() == 175
    assert_fits(tab)

    tab.set_viewport_size({"width": 1280, "height": 800})
    counts = sorted(label["count"] for label in summary("simulated")["after"]["labels"])
    for expected in (counts[::-1], counts):
        table.get_by_text("Count").click()
        assert [int(cell) for cell in rows.locator("td:last-child").all_text_contents()] == expected

    moves = tab.locator("#moves")
    moves.get_by_text("Net").click(click_count=2)
    least = min(move["gained"] - move["lost"] for move in summary("simulated")["moves"])
    assert moves.locator("td:last-child").first.inner_text() == f"\N{MINUS SIGN}{-least}"

    tools.locator("input").fill("<SCRIPT")
    assert rows.locator("th").all_text_contents() == ["<script>alert(1)</script>"]


ON_SCREEN = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const range = new Range(), seen = [];
  while (walker.nextNode()) {
    range.selectNode(walker.currentNode);
    const box = range.getBoundingClientRect();
    const inside = box.left >= 0 && box.right <= innerWidth && box.bottom <= innerHeight;
    if (box.width && inside) seen.push(walker.currentNode.data);
  }
  return seen.join(" ");
}"""


@pytest.mark.parametrize(
    ("name", "attribute", "required", "cost"),
    [
        ("income", "sex", "the required 0.8", "Accuracy goes from"),
        ("census", "sex", "5 points", "Accuracy goes from"),
        ("label sets", "group (old, young)", "the limit of 0.05", "about 5 correct decisions"),
    ],
)
def test_the_first_screen_says_what_was_required_of_whom_and_at_what_cost(
    visit, name, attribute, required, cost
):
    tab, result = visit(name), summary(name)
    for width, height in ((360, 640), (1280, 720)):
        tab.set_viewport_size({"width": width, "height": height})
        seen = " ".join(tab.evaluate(ON_SCREEN).split())
        assert f"by {attribute}" in seen and required in seen
        assert f"{result['changed']:,} of {result['items']:,}" in seen
        assert cost in seen
        assert "What was run" not in seen and tab.evaluate("document.documentElement.scrollWidth") <= width


def test_printing_unfolds_the_page_and_folds_it_again(visit):
    tab = visit("income")
    tab.evaluate(
        "addEventListener('beforeprint', () => window.printed = document.querySelector('#terms').open)"
    )
    assert tab.pdf().startswith(b"%PDF") and tab.evaluate("window.printed")
    assert not tab.locator("#terms dl").is_visible()
