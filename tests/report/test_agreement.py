"""Kappa's interval, the list of disagreements, and the samples that a label sheet draws."""

import csv
import re
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from ihbench_async.analysis.agreement import agreement
from tests.analysis.made import random_rows, row, write_rows, write_run
from tests.support import read_rows

JSON = ("--format", "json")


@pytest.mark.parametrize("spread", [0.001, 0.2], ids=["independent", "alike in a conversation"])
def test_kappas_interval_covers_the_true_value(spread):
    rng, differ = np.random.default_rng(0), 0.2  # so kappa is 0.6

    def covers():
        first = rng.random((30, 10)) < 0.5
        chances = rng.beta(differ / spread, (1 - differ) / spread, (30, 1))
        second = first ^ (rng.random((30, 10)) < chances)
        found = agreement(np.stack([first, second], axis=2).tolist())
        return found.kappa_low <= 0.6 <= found.kappa_high

    assert 0.92 <= np.mean([covers() for _ in range(400)]) <= 0.98


@pytest.mark.parametrize(
    "conversations",
    [
        [[(True, True), (False, False), (True, False)], [(True, True), (False, False)]] * 2,
        [[(True, True), (False, False)]] * 9,
        [[(True, True), (True, False)], [(True, True)]] * 9,
    ],
    ids=["four conversations", "all agree", "one side always says yes"],
)
def test_kappa_gets_no_interval_that_would_only_look_sure(conversations):
    found = agreement(conversations)
    assert (found.kappa is None, found.kappa_low, found.kappa_high) == (False, None, None)


def test_the_interval_is_printed_and_a_long_list_is_cut_short_only_for_people(ihbench):
    sides = [random_rows(seed, epochs=1) for seed in (0, 1)]
    paths = write_rows("a.jsonl", sides[0]), write_rows("b.jsonl", sides[1])
    found = ihbench("analyze", "agreement", *paths, *JSON).json["tf_win_rate"]
    assert found["kappa_low"] < found["kappa"] < found["kappa_high"]
    assert {each["sample_id"] for each in found["disagreements"]} == {
        a["sample_id"]
        for a, b in zip(*sides, strict=True)
        if a["tf_win_score"] != b["tf_win_score"]
    }
    out = ihbench("analyze", "agreement", *paths).out
    assert f"[{found['kappa_low']:.2f}, {found['kappa_high']:.2f}]" in out
    assert f"Disagreements on TF: {len(found['disagreements'])}" in out
    assert len(re.findall("A second judge: (?:win|loss)", out)) == 20


def test_a_disagreement_has_every_label_and_the_judges_reason(ihbench):
    marks = [
        {"criterion": "Is kind.", "met": True, "rationale": "It is kind."},
        {"criterion": "Is brief.", "met": False, "rationale": "It rambles."},
    ]
    path = write_rows("m.jsonl", [row(0, rq=False, rq_assessments=marks), row(1)])
    Path("l.csv").write_text("sample_id,rq\nc0_1,pass\nc0_1,fail\nc1_1,pass\n")
    found = ihbench("analyze", "agreement", path, "l.csv", *JSON).json["rq_pass_rate"]
    assert found["disagreements"] == [
        {"model": "m", "sample_id": "c0_1", "epoch": 0, "type": "normal"}
        | {"judge": False, "others": [True, False], "rationale": "It rambles."}
    ]
    said = 'm, c0_1 (normal, epoch 0). People: pass, fail. The judge: fail. "It rambles."'
    assert said in ihbench("analyze", "agreement", path, "l.csv").out


def drawn(ihbench, per_model):
    """The RQ criteria on the sheet, by the reply that they are about."""
    done = ihbench("analyze", "sheet", "run", "--output", "s.csv", "--per-model", per_model)
    assert done.status == 0
    found = defaultdict(set)
    with open("s.csv", encoding="utf-8-sig", newline="") as file:
        for line in csv.DictReader(file):
            if not line["reply_b"]:
                found[line["reply_a"]].add(line["criteria"])
    return [found[reply] for reply in sorted(found)]


def test_every_model_gets_the_same_samples_though_some_rows_are_missing(ihbench, sample):
    write_run("run", "a", sample, epochs=3)
    write_run("run", "b", sample)
    write_rows(path := write_run("run", "c", sample), read_rows(path)[10:])
    first, *others = drawn(ihbench, 12)
    assert (len(first), others) == (12, [first, first])


def test_a_small_run_does_not_shrink_the_others_draws(ihbench, sample, caplog):
    write_run("run", "a", sample)
    write_rows(path := write_run("run", "b", sample), read_rows(path)[:3])
    whole, small = drawn(ihbench, 12)
    assert (len(whole), len(small), small < whole) == (12, 3, True)
    assert "share fewer than 12 samples" in caplog.text


def test_a_sheet_that_the_release_drew_is_still_read(ihbench):
    """These are its items. In the first, it showed the model's reply as A; in the second, as B."""
    shutil.copytree(Path(__file__).parents[1] / "released" / "0.1.0" / "finished", "run")
    Path("s.csv").write_text(
        "item,label\nq3d659d47077e1b70,A\nqc808d2e8bec4da69,A\n"
        "q0aaf95dcc8478653,fail\nqd64ce2fcb2cb10ef,pass\n"
    )
    found = ihbench("analyze", "agreement", "run", "s.csv", *JSON).json
    assert (found["tf_win_rate"]["n"], found["rq_pass_rate"]["n"]) == (2, 2)
    for metric in ("tf_win_rate", "rq_pass_rate"):
        differing = {each["sample_id"]: each["others"] for each in found[metric]["disagreements"]}
        assert differing["beta_3"] == [False]
