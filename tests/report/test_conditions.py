"""Runs on RQ alone, over a phone line, through a cascade, or on a dataset that has grown."""

import csv
from dataclasses import replace
from pathlib import Path

import pytest

from ihbench_async.analysis import paper
from ihbench_async.analysis.comparability import disparities
from ihbench_async.dataset.model import sample_digests
from ihbench_async.report.datasets import describes, has_baselines_of
from ihbench_async.store.results import read_results
from tests.analysis.made import (
    benchmark_rows,
    digests,
    random_rows,
    row,
    rq_only,
    write_ours,
    write_run,
)

PHONE = {"channel": "phone", "noise_snr_db": 10.0, "noise": "cafe.wav", "packet_loss": 0.05}
LABEL = "phone line, cafe.wav noise at 10 dB SNR, 5% packet loss"


def page(ihbench, *paths):
    assert ihbench("report", *paths, "--output", "r.html", "--no-audio").status == 0
    return Path("r.html").read_text("utf-8")


def first_csv_line(ihbench, path):
    return next(csv.DictReader(ihbench("summarize", path, "--format", "csv").out.splitlines()))


def test_an_rq_only_run_is_complete_and_has_no_tf(ihbench):
    path = write_ours("m.jsonl", rq_only(random_rows()))
    found = ihbench("summarize", path, "--format", "json").json["models"]["m"]
    assert (found["judged"], found["possible"], found["tf_win_rate"]["value"]) == (480, None, None)
    line = first_csv_line(ihbench, path)
    assert (line["tf_win_rate"], line["rq_only"]) == ("", "true")


def test_an_unfinished_rq_only_run_shows_no_tf_anywhere(ihbench):
    path = write_ours("m.jsonl", rq_only(random_rows()), also_planned=[("lost", 0)])
    formats = ("table", "markdown", "latex", "junit")
    texts = [ihbench("summarize", path, "--format", each).out for each in formats]
    for text in (*texts, page(ihbench, path)):
        assert ("RQ only" in text, "TF win rate" in text) == (True, False)
    assert first_csv_line(ihbench, path)["tf_win_rate_lowest_possible"] == ""


def test_beside_a_full_run_tf_reads_not_scored(ihbench):
    paths = write_ours("a.jsonl", rq_only(random_rows())), write_ours("b.jsonl", random_rows())
    assert "not scored" in ihbench("summarize", *paths).out
    text = page(ihbench, *paths)
    assert ("not scored" in text, "be compared" in text) == (True, False)


@pytest.mark.parametrize("analysis", ["depth", "audit"])
def test_an_analysis_of_tf_leaves_out_rq_only_runs(ihbench, analysis):
    paths = write_ours("a.jsonl", rq_only(random_rows())), write_ours("b.jsonl", random_rows())
    alone = ihbench("analyze", analysis, paths[0])
    assert (alone.status, "--rq-only" in alone.err) == (2, True)
    assert list(ihbench("analyze", analysis, *paths, "--format", "json").json["models"]) == ["b"]


def test_modality_and_agreement_go_on_with_rq(ihbench):
    rows = rq_only(random_rows())
    heard = write_ours("a.jsonl", rows)
    read = write_ours("b.jsonl", rows, responses_settings={"text_only": True})
    for analysis in ("modality", "agreement"):
        done = ihbench("analyze", analysis, heard, read)
        assert (done.status, "RQ" in done.out, "TF" in done.out) == (0, True, False)


def test_rq_only_runs_correlate_with_outside_scores(ihbench):
    for at in range(3):
        write_ours(f"m{at}.jsonl", rq_only([row(call, rq=call < at) for call in range(2)]))
    Path("s.csv").write_text("model,other\nm0,1\nm1,2\nm2,3\n")
    done = ihbench("analyze", "correlate", ".", "--scores", "s.csv", "--format", "json")
    [pair] = done.json["pairs"]
    assert (pair["between"], pair["spearman"]) == (["rq_pass_rate", "other"], 1)


def test_the_sheet_of_an_rq_only_run_has_only_rq_items(ihbench, sample):
    path = write_run("run", "m", sample, rq_only=True, tf_win_score=None)
    assert ihbench("analyze", "sheet", path, "--output", "s.csv").status == 0
    with open("s.csv", encoding="utf-8-sig", newline="") as file:
        assert ["pass or fail" in line["question"] for line in csv.DictReader(file)] == [True] * 36


def test_every_format_is_labelled_with_the_line(ihbench):
    path = write_ours("m.jsonl", random_rows(), responses_settings=PHONE)
    for format in ("table", "markdown", "junit"):
        assert LABEL in ihbench("summarize", path, "--format", format).out
        assert LABEL in ihbench("compare", path, path, "--format", format).out
    assert LABEL in page(ihbench, path)
    assert LABEL in ihbench("analyze", "depth", path).out
    assert ihbench("summarize", path, "--format", "json").json["models"]["m"]["line"] == PHONE
    assert {key: first_csv_line(ihbench, path)[key] for key in PHONE} == {
        key: str(value) for key, value in PHONE.items()
    }


def test_a_phone_run_is_not_a_further_model(ihbench):
    write_ours("clean.jsonl", random_rows())
    write_ours("phone.jsonl", random_rows(), responses_settings=PHONE)
    assert ihbench("analyze", "depth", ".", "--format", "json").json["counted"] == ["clean"]


@pytest.mark.parametrize(
    ("settings", "departure", "ranked"),
    [
        (PHONE, f"audio: {LABEL}", True),
        ({"tools": [{"name": "find"}]}, "tools", True),
        ({"backend": "python:0a1b"}, "backend", True),
        ({"system_prompt": "Be brief."}, "system_prompt:", False),
        ({"system_prompt_suffix": "Be brief."}, "system_prompt_suffix", False),
        ({}, "scores: RQ alone", False),
    ],
)
def test_they_depart_from_the_paper(ihbench, settings, departure, ranked):
    rows = benchmark_rows(epochs=1)
    source = {"operational": {"dataset_source": paper.HUB_SOURCE}, "responses_settings": settings}
    path = write_ours("m.jsonl", rows if settings else rq_only(rows), **source)
    done = ihbench("summarize", path, "--with-paper", "--format", "json")
    found = done.json["paper"]["standings"]["m"]
    assert any(text.startswith(departure) for text in found["departures"])
    assert bool(found["rank"]) == ranked


def test_a_cascade_shows_its_stages_but_no_overall_latency(ihbench):
    settings = {"backend": "cascade"}
    timing = {"reply_s": 7.25, "transcription_s": 0.5, "text_reply_s": 1.75}
    replies = [row(response="Yes.", timing=timing)]
    write_ours("r.jsonl", replies, kind="responses", settings=settings)
    path = write_ours("m.jsonl", [row()], responses="r.jsonl", responses_settings=settings)
    for text in (ihbench("summarize", path).out, page(ihbench, path)):
        assert [f"{seconds} / " in text for seconds in ("0.50", "1.75", "7.25")] == [1, 1, 0]
    assert first_csv_line(ihbench, path)["transcription_s_p90"] == "0.5"


def test_a_dataset_that_has_only_grown_still_describes_a_run(sample):
    small = replace(sample, conversations=sample.conversations[:2])
    rows = [row(sample_id=each.id) for each in small.samples]
    settings = digests(small) | {"baseline": "of fewer samples"}
    run = read_results(write_ours("m.jsonl", rows, settings=settings, inputs=sample_digests(small)))
    assert (describes(sample, run), has_baselines_of(sample, run)) == (True, True)

    first, *rest = sample.conversations
    samples = (replace(first.samples[0], rq_criteria=("Other.",)), *first.samples[1:])
    assert not describes(
        replace(sample, conversations=(replace(first, samples=samples), *rest)), run
    )


@pytest.mark.parametrize(("digest", "notes"), [("same", []), ("other", ["the audio differs"])])
def test_the_audio_of_a_grown_dataset_is_compared_by_sample(digest, notes):
    def run(name, audio):
        settings = {"audio": name, "dataset": name}
        write_ours(
            f"r{name}.jsonl", [], kind="responses", settings=settings, inputs={"audio": audio}
        )
        source = {"responses": f"r{name}.jsonl", "responses_settings": settings}
        return read_results(write_ours(f"{name}.jsonl", [row()], **source))

    sides = run("a", {"c0_1": "same"}), run("b", {"c0_1": digest, "c1_1": "new"})
    assert [each.text for each in disparities(*sides) if each.aspect == "input"] == notes
