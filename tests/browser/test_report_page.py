"""report.html in a real browser."""

import os
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from dockerlanes.model.results import Case
from dockerlanes.reports import html
from support.browser import Browser
from support.project import until
from support.story import Story

pytestmark = pytest.mark.browser

MARKUP = "</script><!--<script><img src=x onerror=document.title='forged'>"
ODD_NAME = "a #1?%20 <b>\"é'.png"
NAMES = "#cases tbody td:first-child"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()
    assert not opened.errors


def test_a_downloaded_merge_links_to_every_file_and_shows_screenshots(project, browser, tmp_path):
    project.write("shots/keep")
    (project.root / "shots" / ODD_NAME).write_bytes(browser.screenshot(40, 30))
    escaped = MARKUP.replace("<", "&lt;")
    project.write(
        "shots/junit.xml",
        f'<testsuite><testcase name="{escaped}"><failure message="{escaped}">{escaped}</failure></testcase>'
        '<testcase name="fine"/></testsuite>',
    )
    project.registry("""
        lanes.web = { run = 'cp -r shots/. "$LANE_ARTIFACTS"; exit 1', junit = "junit.xml" }
        lanes.api = { run = 'cd "$LANE_ARTIFACTS"; mkdir deep; echo x | tee db.log "deep/javascript:alert(1)"' }
    """)
    project.write("plan.json", project.run("plan", "--shards", "2", "--json").out)
    for shard in "12":
        project.run(
            "all", "--plan", "plan.json", "--shard", f"{shard}/2", "--log-dir", f"runs/{shard}", code=None
        )
    project.run("merge", "runs", "--plan", "plan.json", "--log-dir", "merged", code=1)
    folder = (project.root / "merged").rename(tmp_path / "down #loaded")

    browser.open(folder / "report.html")
    linked = {Path(unquote(urlsplit(url).path)) for url in browser.each("a", "each.href")}
    stored = {*folder.glob("*.log"), *(path for path in folder.glob("lanes/**/*") if path.is_file())}
    assert len(stored) == 8 and {path for path in linked if not path.is_dir()} == stored
    # An image loads only once a frame has been drawn with it in view.
    browser.each("img", "each.scrollIntoView()")
    until(lambda: browser.screenshot(800, 600) and all(browser.each("img", "each.complete")))
    assert browser.each("img", "[each.alt, each.naturalWidth]") == [[next(folder.rglob("*.png")).name, 40]]
    assert browser.each(NAMES) == [MARKUP, "fine"]
    assert browser.each(".case b") == browser.each(".case pre") == [MARKUP]
    assert "forged" not in browser.evaluate("document.title")


def test_200_000_cases_can_be_searched_sorted_and_paged(browser, tmp_path):
    cases = [
        Case(name=f"test_{n}", file=f"tests/f{n // 20}.py", outcome="passed", elapsed_seconds=n % 977 / 100)
        for n in range(200_000)
    ]
    cases[7] = Case(name="test_refund", outcome="failed", message="Card Declined")
    story = Story(tmp_path, ["api", "other"])
    story.attempt("api", "failed", cases=cases)
    story.attempt("other")
    (tmp_path / "report.html").write_text(html.render(story.finish(), tmp_path))

    browser.open(tmp_path / "report.html")
    assert browser.each(NAMES)[0] == "test_refund"
    browser.each(".paging button", "each.click()")
    assert browser.each(".paging span") == ["Showing 400 of 200,000"]
    for typed, found in [("test_199999", ["test_199999"]), ("declined FAILED", ["test_refund"]), ("(.*", [])]:
        browser.type("#cases input", typed)
        assert browser.each(NAMES) == found
    browser.type("#cases input", "tests/f50.py::test_101")
    browser.each("#cases th:nth-child(1)", "each.click()")
    assert browser.each(NAMES) == [f"test_{n}" for n in range(1010, 1020)]
    browser.each("#cases th:nth-child(3)", "each.click()")
    assert browser.each(NAMES)[0] == "test_1019"
    browser.type("#lanes input", "other")
    assert browser.each("#lanes tbody tr:not([hidden]) td:first-child") == ["other"]
