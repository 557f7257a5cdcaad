"""Results with known contents, in memory and on disk."""

import os
from pathlib import Path

import numpy as np
import orjson

from ihbench_async.analysis import paper
from ihbench_async.dataset.model import (
    INTERRUPTION_TYPES,
    baselines_digest,
    conversations_digest,
    rubrics_digest,
)
from ihbench_async.store.manifest import Manifest, epochs_by_sample, write_manifest
from ihbench_async.store.results import Results
from ihbench_async.store.rows import ResponseRow, ResultRow


def row(call=0, turn=0, epoch=0, tf=1, rq=True, **fields):
    return {
        "sample_id": f"c{call}_{2 * turn + 1}",
        "conversation_id": f"c{call}",
        "interruption_type": INTERRUPTION_TYPES[turn % 6],
        "turn_depth": turn,
        "epoch": epoch,
        "tf_win_score": tf,
        "rq_pass": rq,
        "rq_score": None if rq is None else float(rq),
    } | fields


def random_rows(seed=0, *, calls=20, turns=8, epochs=3, tf=0.5, rq=0.6, slope=0.0):
    rng = np.random.default_rng(seed)
    chance = 1 / (1 + (1 - tf) / tf * np.exp(-slope * np.arange(turns)))
    return [
        row(call, turn, epoch, int(rng.random() < chance[turn]), bool(rng.random() < rq))
        for call in range(calls)
        for turn in range(turns)
        for epoch in range(epochs)
    ]


def rq_only(rows):
    """As `--rq-only` writes them."""
    return [{k: v for k, v in r.items() if k != "tf_win_score"} | {"rq_only": True} for r in rows]


def benchmark_rows(tf=0.6, epochs=3):
    """In the published shape. The first `tf` of the samples win."""
    samples = zip(paper.sample_depths().items(), paper.TYPE_COUNTS.elements(), strict=True)
    return [
        row(epoch=epoch, tf=int(at < tf * 428), rq=at % 3 > 0)
        | {"sample_id": id, "conversation_id": id.rpartition("_")[0]}
        | {"turn_depth": depth, "interruption_type": kind}
        for at, ((id, depth), kind) in enumerate(samples)
        for epoch in range(epochs)
    ]


def parsed(rows):
    return tuple(map(ResultRow.model_validate, rows))


def results(rows, also_planned=()):
    rows = parsed(rows)
    planned = frozenset([*(each.key for each in rows), *also_planned])
    return Results(path=Path("model.jsonl"), rows=rows, planned=planned)


def write_rows(path, rows):
    """As the reference toolkit does: with no manifest."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(orjson.dumps(each) + b"\n" for each in rows))
    return path


def write_ours(path, rows, *, also_planned=(), settings=(), operational=(), **manifest):
    path = write_rows(path, [each | {"fingerprint": "f"} for each in rows])
    keys = {(each["sample_id"], each["epoch"]) for each in rows} | set(also_planned)
    fields = {"kind": "results", "fingerprint": "f", "plan": epochs_by_sample(keys)} | manifest
    write_manifest(path, Manifest(settings=dict(settings), operational=dict(operational), **fields))
    return path


def digests(dataset):
    return {
        "dataset": conversations_digest(dataset),
        "rubrics": rubrics_digest(dataset),
        "baseline": baselines_digest(dataset),
    }


def write_run(folder, name, dataset, *, epochs=1, reply="Reply of {name}.", wins=2, **fields):
    """Responses and results for `dataset`. The model wins one sample in every `wins`."""
    rows, replies = [], []
    for epoch in range(epochs):
        for at, sample in enumerate(dataset.samples):
            ids = {"sample_id": sample.id, "conversation_id": sample.conversation_id}
            passes = at % 3 > 0
            checks = [
                {"criterion": text, "met": passes, "rationale": f"Reason {number}."}
                for number, text in enumerate(sample.rq_criteria)
            ]
            rows.append(
                row(epoch=epoch, tf=int(at % wins == 0), rq=passes, **ids, **fields)
                | {"interruption_type": sample.interruption_type, "turn_depth": sample.depth}
                | {"rq_assessments": checks, "tf_comparison_rationale": "It is more direct."}
            )
            replies.append(ids | {"epoch": epoch, "response": reply.replace("{name}", name)})
    write_rows(Path(folder, "responses", f"{name}.jsonl"), replies)
    return write_ours(
        Path(folder, "results", f"{name}.jsonl"),
        rows,
        settings=digests(dataset),
        operational={"dataset_source": dataset.source},
        responses=f"../responses/{name}.jsonl",
    )


def cut_in(call=0, turn=0, epoch=0, reaction="stopped", stop_s=0.4, gap_s=1.0, **fields):
    """Turn 4 is a backchannel."""
    times = {"talked_through": (3.5, None), "missed": (None, None), "paused": (stop_s, -1.0)}
    stop_s, gap_s = times.get(reaction, (stop_s, gap_s))
    return {
        "sample_id": f"c{call}_{2 * turn + 1}",
        "conversation_id": f"c{call}",
        "interruption_type": INTERRUPTION_TYPES[turn % 6],
        "turn_depth": turn,
        "epoch": epoch,
        "reaction": reaction,
        "stop_s": stop_s,
        "response_gap_s": gap_s,
        "recording": f"agent.audio/c{call}.wav",
        "cut_at_s": 10.0 * turn + 3,
        "voice_activity": "silero",
    } | fields


def random_cut_ins(seed=0, *, calls=40, turns=12, stops=1.0, false_stops=0.0, stop_s=0.4):
    rng = np.random.default_rng(seed)
    return [
        cut_in(
            call,
            turn,
            reaction="stopped" if rng.random() < chance else "talked_through",
            stop_s=stop_s + rng.uniform(-0.1, 0.1),
            gap_s=rng.uniform(0.8, 1.2),
        )
        for call in range(calls)
        for turn in range(turns)
        for chance in [false_stops if turn % 6 == 4 else stops]
    ]


def write_calls(folder, rows, name="agent", **manifest):
    return write_ours(Path(folder, "calls", f"{name}.jsonl"), rows, kind="calls", **manifest)


def transcript(cut, **fields):
    heard = [
        {"role": "assistant", "text": "Your order ships on"},
        {"role": "user", "text": "Wait!", "cut_in": True},
    ]
    return cut | {"heard": heard, "response": "Go ahead."} | fields


def verdict(transcript, rq=True, **fields):
    """With `rq` None, the cut-in is set aside."""
    scores = {"rq_pass": rq, "rq_score": None if rq is None else float(rq), "set_aside": rq is None}
    about = {name: value for name, value in transcript.items() if name not in ("heard", "response")}
    digest = ResponseRow.model_validate(transcript).digest
    return about | scores | {"live": True, "response_digest": digest} | fields


def write_review(folder, transcripts, verdicts, results="results/agent-live.jsonl", **judge):
    """Of the calls that `write_calls` has written."""
    write_ours(
        Path(folder, "responses/agent-live.jsonl"),
        transcripts,
        kind="responses",
        settings={"live": True, "transcriber": {"model": judge.pop("transcriber", "whisper")}},
        operational={"calls": "../calls/agent.jsonl"},
    )
    path = Path(folder, results)
    calls = os.path.relpath(Path(folder, "calls/agent.jsonl"), path.parent)
    settings = {"live": True, "model": "first-judge"} | judge
    return write_ours(path, verdicts, settings=settings, operational={"calls": calls})
