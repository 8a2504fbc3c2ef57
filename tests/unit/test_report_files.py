from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import fromstring

import pytest
from markdown_it import MarkdownIt

from dockerlanes.model.results import Case, Summary, Usage
from dockerlanes.reports import charts, html, junit, markdown
from dockerlanes.reports.templating import environment
from support.story import HOSTILE, Story, mixed_story, play_mixed

ORIGINAL = Path(__file__).parents[3] / "shared" / "original" / "summary.json"
every_format = pytest.mark.parametrize("report", [junit, markdown, html])


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


def junit_of(summary, folder):
    return fromstring(junit.render(summary, folder).encode())


@every_format
def test_a_moved_run_shows_causes_and_commands(tmp_path, report):
    (tmp_path / "ci").mkdir()
    summary = play_mixed(mixed_story(tmp_path / "ci"))
    text = report.render(summary, (tmp_path / "ci").rename(tmp_path / "downloaded"))
    for fact in ("the cause", "no such package", "dockerlanes run broken", "silent for 1s", "live-one"):
        assert fact in text


@every_format
def test_no_log_is_read_outside_the_folder(tmp_path, report):
    summary = play_mixed(mixed_story(tmp_path))
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "broken.log").symlink_to(tmp_path / "broken.log")
    text = report.render(summary, tmp_path / "other")
    assert "the cause" not in text and "no such package" not in text


@every_format
@pytest.mark.skipif(not ORIGINAL.exists(), reason="needs a summary from the original")
def test_a_summary_of_the_original_renders(tmp_path, report):
    summary = Summary.model_validate_json(ORIGINAL.read_text())
    text = report.render(summary, tmp_path)
    assert all(lane.name in text for lane in summary.lanes)
    assert "exit status 7" in text and "ran out of time" in text


@every_format
def test_an_empty_run_passes(tmp_path, report):
    assert "passed" in report.render(Story(tmp_path, []).finish(0), tmp_path)


def test_junit_shows_each_kind_of_ending(tmp_path):
    root = junit_of(play_mixed(mixed_story(tmp_path)), tmp_path)
    assert {case.get("name"): [part.tag for part in case] for case in root.iter("testcase")} == {
        "image:app": ["error"],
        "good": [],
        "shaky": ["flakyFailure", "system-out"],
        "broken": ["failure"],
        "unbuilt": ["skipped"],
        "live-one": ["skipped"],
    }
    assert [root.get(total) for total in ("tests", "failures", "errors", "skipped")] == ["6", "1", "1", "2"]
    assert root.find(".//skipped").get("message") == "not run: image:app failed"


@pytest.mark.parametrize(
    ("lanes", "ending"),
    [
        (["a", "never"], {}),
        (["a"], {"status": "interrupted"}),
        (["a"], {"status": "failed", "reason": "shard 2 is missing"}),
        (["a"], {"leftovers": ["container 1234"]}),
    ],
)
def test_junit_is_red_when_the_run_went_wrong_though_no_lane_failed(tmp_path, lanes, ending):
    story = Story(tmp_path, lanes)
    story.attempt("a")
    assert junit_of(story.finish(**ending), tmp_path).get("errors") == "1"


def test_junit_carries_a_lanes_own_cases(tmp_path):
    story = Story(tmp_path, ["api"])
    cases = [Case(name="ok", outcome="passed"), Case(name="no", classname="Login", outcome="failed")]
    story.attempt("api", "failed", cases=cases)
    suite = junit_of(story.finish(), tmp_path).find("testsuite[@name='api']")
    assert (suite.get("tests"), suite.get("failures"), suite[1].get("classname")) == ("2", "1", "api.Login")


def test_junit_is_valid_whatever_a_lane_printed(tmp_path):
    summary = play_mixed(mixed_story(tmp_path), log=HOSTILE, reason=HOSTILE + "\udc80")
    assert "<script>alert(1)</script> ]]> &amp;" in junit_of(summary, tmp_path).find(".//failure").text


@pytest.mark.parametrize("render", [html.render, lambda *run: MarkdownIt().render(markdown.render(*run))])
def test_lane_output_adds_no_markup_to_a_page(tmp_path, render):
    tame = Page(render(play_mixed(mixed_story(tmp_path)), tmp_path))
    wild = Page(render(play_mixed(mixed_story(tmp_path), log=HOSTILE, reason=HOSTILE), tmp_path))
    assert wild.tags == tame.tags
    assert "<script>alert(1)</script> ]]> &amp;" in wild.text
    assert wild.attributes == tame.attributes and "src" not in wild.attributes


def test_markdown_is_cut_between_blocks_and_keeps_the_verdict(tmp_path):
    summary = play_mixed(mixed_story(tmp_path), log=("é" * 100 + "\n") * 80)
    text = markdown.render(summary, tmp_path, most_bytes=10_000)
    assert len(text.encode()) <= 10_000 and text.count("```") % 2 == 0
    assert "Run failed" in text and "dockerlanes run broken" in text and "Cut to fit" in text


def test_html_has_usage_columns_only_when_measured(tmp_path):
    story = Story(tmp_path, ["a"])
    story.attempt("a", usage=Usage(peak_memory_bytes=300 * 2**20, peak_cpus=1.5))
    assert "300 MiB" in html.render(story.finish(), tmp_path)
    assert "Peak memory" not in html.render(play_mixed(mixed_story(tmp_path)), tmp_path)


def test_the_pool_chart_follows_the_pools_and_not_the_attempts(tmp_path):
    story = Story(tmp_path, ["staggered", "cut-short"])
    story.take_pools("staggered", 0)
    story.start("staggered", 2)
    story.free_pools("staggered", 3)
    story.take_pools("staggered", 5)
    story.take_pools("cut-short", 6)
    story.end("staggered", span=(2, 7))
    story.free_pools("staggered", 7)
    story.free_pools("staggered", 8)
    summary = Summary.model_validate_json(story.finish(10).to_json())
    steps = [(0, 1), (3, 0), (5, 1), (6, 2), (7, 1), (10, 0)]
    assert charts.pool_use(summary, charts.bars_of(summary)) == {"docker": steps}


def test_without_pool_events_a_pool_counts_as_held_during_attempts(tmp_path):
    summary = play_mixed(mixed_story(tmp_path))
    steps = [(0, 1), (1, 2), (2, 1), (4, 1), (5, 2), (6, 1), (10, 0)]
    assert charts.pool_use(summary, charts.bars_of(summary)) == {"docker": steps}
    assert "peak 2 of 2, full 20% of the run" in html.render(summary, tmp_path)


def test_many_lanes_share_the_rows_of_the_timeline(tmp_path):
    story = Story(tmp_path, [f"lane-{number}" for number in range(100)])
    for number in range(100):
        story.attempt(f"lane-{number}", span=(number // 2, number // 2 + 1))
    text = html.render(story.finish(50), tmp_path)
    assert "slot 2" in text and "slot 3" not in text and text.count(": passed, 1s") == 100


def test_html_folds_away_all_but_the_first_failures(tmp_path):
    story = Story(tmp_path, [f"lane-{number}" for number in range(53)])
    for number in range(53):
        story.attempt(f"lane-{number}", "failed")
    shown, folded = html.render(story.finish(), tmp_path).split("<summary>3 more</summary>")
    assert [part.count('"card problem"') for part in (shown, folded)] == [50, 3]
    assert shown.count('"card problem" open') == 3


def test_html_renders_where_compiled_templates_cannot_be_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(environment.bytecode_cache, "directory", str(tmp_path / "missing"))
    environment.cache.clear()
    assert "Run passed" in html.render(Story(tmp_path, []).finish(0), tmp_path)
