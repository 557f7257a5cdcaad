from xml.etree import ElementTree

import pytest

from ihbench_async.report.junit import Case, Suite, junit
from tests.analysis.made import row, rq_only, write_ours

TICKET = [row(turn=0), row(turn=1, tf=0), row(turn=2, tf=0, rq=False)]  # the last is a correction


def checked(ihbench, path, *thresholds, format="table"):
    flags = [word for each in thresholds for word in ("--fail-under", each)]
    return ihbench("summarize", path, "--format", format, *flags)


@pytest.mark.parametrize(
    ("thresholds", "status"),
    [
        (["rq=1"], 3),
        (["rq=0.6"], 0),
        (["tf=0.6"], 3),
        (["rq=.6", "tf=0.3"], 0),
        (["rq=0.6", "correction.rq=0.5"], 3),
        (["Normal.RQ = 1"], 0),
        (["filler.rq=0"], 2),
        (["topic-switch.rq=0", "rq=1"], 3),
    ],
)
def test_three_samples_can_fail_a_build(ihbench, thresholds, status):
    assert checked(ihbench, write_ours("m.jsonl", TICKET), *thresholds).status == status


@pytest.mark.parametrize("format", ["table", "json", "csv", "markdown", "latex", "junit"])
def test_every_format_fails_and_says_why(ihbench, format):
    done = checked(ihbench, write_ours("m.jsonl", TICKET), "rq=0.667", format=format)
    assert done.status == 3
    assert "0.6667, which is under the minimum of 0.667" in done.out + done.err


def test_a_score_at_the_minimum_passes_despite_rounding(ihbench):
    rows = [row(call, epoch=epoch, rq=epoch < 7) for call in range(3) for epoch in range(10)]
    assert checked(ihbench, write_ours("m.jsonl", rows), "rq=0.7").status == 0


def test_every_run_must_meet_a_threshold(ihbench):
    write_ours("good.jsonl", TICKET[:1])
    write_ours("weak.jsonl", TICKET)
    done = checked(ihbench, ".", "rq=1", format="json")
    found = {n: (r["outcome"], r["samples_below"]) for n, [r] in done.json["thresholds"].items()}
    assert (done.status, found) == (3, {"good": ("passed", []), "weak": ("failed", ["c0_5"])})


@pytest.mark.parametrize(
    ("rows", "manifest", "threshold", "status"),
    [
        (TICKET, {"also_planned": [("c1_1", 0)]}, "rq=0", 1),
        ([row(rq=None)], {}, "tf=0", 1),
        (TICKET, {"operational": {"shard": "0/2"}, "plan_of_all_shards": {"x": [0]}}, "rq=0", 1),
        (rq_only(TICKET), {}, "tf=0", 2),
        ([], {}, "rq=0", 2),
    ],
)
def test_what_was_not_scored_never_passes(ihbench, rows, manifest, threshold, status):
    done = checked(ihbench, write_ours("m.jsonl", rows, **manifest), threshold, format="junit")
    assert (done.status, list(done.cases.values())[-1]) == (status, "error")


def test_bad_thresholds_are_refused_all_at_once(ihbench):
    bad = {
        "0.7": "such as rq=0.7",
        "rq=70": "from 0 to 1",
        "rq=nan": "from 0 to 1",
        "rq=-1": "from 0 to 1",
        "filler=0.5": "rq or tf",
        "fillers.rq=0.5": "did you mean 'filler'",
    }
    done = checked(ihbench, write_ours("m.jsonl", TICKET), *bad)
    assert (done.status, done.out) == (2, "")
    for words, line in zip(bad.values(), done.err.splitlines(), strict=True):
        assert words in line


def test_junit_has_a_test_for_each_threshold(ihbench):
    done = checked(ihbench, write_ours("m.jsonl", TICKET), "rq=1", "normal.tf=1", format="junit")
    assert done.cases == {
        "every row is judged": "passed",
        "RQ pass rate is at least 1": "failure",
        "TF win rate on normal is at least 1": "passed",
    }
    counts = {"tests": "3", "failures": "1", "errors": "0", "skipped": "0"}
    assert ElementTree.fromstring(done.out).attrib == counts


def test_junit_is_valid_whatever_the_text_holds():
    text = "<a b='c'>&\"]]>\x00\x1b\ud800\uffffé😀"
    xml = junit([Suite(text, [Case(text, "failure", text, [text])], text)])
    case = ElementTree.fromstring(xml.encode("ascii")).find(".//testcase")
    assert case.get("name") == "<a b='c'>&\"]]>  \ufffd\ufffdé😀"
