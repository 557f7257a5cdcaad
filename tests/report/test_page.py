import base64
import io
import shutil
from pathlib import Path

import pytest
import soundfile

from ihbench_async.analysis import paper
from ihbench_async.dataset.loading import load_dataset
from ihbench_async.dataset.model import clip_paths
from ihbench_async.report import browser_data, page
from tests.analysis.made import digests, row, write_ours, write_run


def written(ihbench, *arguments):
    done = ihbench("report", *arguments, "--output", "r.html")
    assert done.status == 0, done.err
    return Path("r.html").read_text("utf-8")


def test_the_dataset_is_found_from_the_manifest(ihbench, sample):
    assert written(ihbench, write_run("run", "m", sample)).count("data-clip=") == 36


def test_audio_can_be_left_out(ihbench, sample):
    assert "data-clip=" not in written(ihbench, write_run("run", "m", sample), "--no-audio")


def test_a_dataset_on_the_hub_is_not_downloaded(ihbench):
    path = write_ours("m.jsonl", [row()], operational={"dataset_source": paper.HUB_SOURCE})
    assert "the dataset was not at hand" in written(ihbench, path)


def test_a_dataset_in_the_hubs_cache_is_used(ihbench, excerpt):
    snapshot = Path("hub/datasets--a--b/snapshots", "0" * 40)
    shutil.copytree(excerpt, snapshot)
    dataset = load_dataset(snapshot)
    object.__setattr__(dataset, "source", f"a/b@{snapshot.name}")
    assert written(ihbench, write_run("run", "m", dataset)).count("data-clip=") == 18


def test_another_dataset_is_refused(ihbench):
    path = write_ours("m.jsonl", [row()])
    assert ihbench("report", path, "--output", "r.html", "--dataset", "sample").status == 2


def test_the_report_cannot_replace_results(ihbench):
    path = write_ours("m.jsonl", [row()])
    assert ihbench("report", path, "--output", path).status == 2


def test_a_run_with_nothing_judged_still_has_a_page(ihbench):
    assert "0 judged" in written(ihbench, write_ours("m.jsonl", [], also_planned=[("a", 0)]))


def test_runs_with_different_judges_are_flagged(ihbench):
    paths = [write_ours(f"{judge}.jsonl", [row()], settings={"model": judge}) for judge in "ab"]
    assert "the judges differ in model" in written(ihbench, *paths)


def test_runs_that_heard_different_audio_are_flagged(ihbench, sample):
    source = {"settings": digests(sample), "operational": {"dataset_source": "sample"}}
    rows = [row(sample_id=sample.samples[0].id)]
    paths = [
        write_ours(f"{a}.jsonl", rows, responses_settings={"audio": a}, **source) for a in "ab"
    ]
    assert "heard different audio" in written(ihbench, *paths)


def test_audio_stops_at_the_size_limit_and_the_page_says_so(ihbench, sample, monkeypatch):
    monkeypatch.setattr(page, "_MOST_BYTES", 100_000)
    text = written(ihbench, write_run("run", "m", sample))
    assert 0 < text.count("data-clip=") < 36
    assert "interruptions have no player" in text


def test_lost_audio_does_not_stop_the_report(ihbench, sample):
    text = written(ihbench, write_run("run", "m", sample), "--audio-dir", "nowhere")
    assert "36 of 36 interruptions have no player" in text


def test_speech_is_small_enough_for_the_full_benchmark(sample, monkeypatch):
    monkeypatch.setattr(browser_data, "_MOST_WIDEBAND_CLIPS", 0)
    longest = max(clip_paths(sample).values(), key=lambda path: path.stat().st_size)
    text = browser_data.embedded_clips({"a": longest}, 10**6)["a"]
    seconds = soundfile.info(io.BytesIO(base64.b64decode(text))).duration
    assert seconds == pytest.approx(soundfile.info(longest).duration, abs=0.01)
    assert len(text) / seconds * 11 * 428 < 18e6
