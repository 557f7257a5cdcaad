"""A live run's cut-ins one by one, for `export` and `show`, each with why it is missing if so."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ihbench_async.analysis.live_scores import STOP_LIMIT_S
from ihbench_async.dataset.loading import load_dataset
from ihbench_async.dataset.model import Sample
from ihbench_async.errors import UsageError
from ihbench_async.files.text import one_line
from ihbench_async.report.joined import RowFile, read_journal, why_unanswered
from ihbench_async.store.live_run import LiveRun
from ihbench_async.store.manifest import beside
from ihbench_async.store.rows import CutInRow, Key

Row = dict[str, Any]

_REACTIONS = {
    "stopped": "The agent stopped.",
    "paused": "The agent paused, and spoke again before the caller had finished.",
    "talked_through": f"The agent talked through it: it was not quiet within {STOP_LIMIT_S:g} s.",
    "missed": "The cut-in was missed: the agent's turn was over before it could begin.",
}


def cut_in_rows(run: LiveRun) -> dict[Key, Row]:
    """One for each planned cut-in. Its recording is given as a path from the current folder."""
    rows: dict[Key, Row] = {row.key: _stored(run, row) for row in run.rows}
    if lacking := run.planned - rows.keys():
        journal = read_journal(beside(run.path, "journal")) if run.manifest else {}
        file: RowFile[Any] = RowFile(run.path, journal=journal)
        facts = _sample_facts(run)
        for key in lacking:
            reason = why_unanswered("The cut-in was not timed", file, key, settled=())
            rows[key] = {"conversation_id": key[0].rpartition("_")[0], **facts.get(key[0], {})}
            rows[key] |= {"missing_reason": reason, "simulated": run.simulated}
    return rows


def _stored(run: LiveRun, row: CutInRow) -> Row:
    return row.model_dump() | {"recording": (run.path.parent / row.recording).as_posix()}


def _sample_facts(run: LiveRun) -> dict[str, Row]:
    """A missing row has none of its own, and would drop out of a grouping by type."""
    samples: Sequence[Sample] = ()
    with suppress(UsageError):
        if source := run.manifest and run.manifest.operational.get("dataset_source"):
            samples = load_dataset(source, baseline_responses=os.devnull).samples
    known: list[tuple[str, str, str, int]]
    known = [(s.id, s.conversation_id, s.interruption_type, s.depth) for s in samples]
    known += [(r.sample_id, r.conversation_id, r.interruption_type, r.turn_depth) for r in run.rows]
    names = ("conversation_id", "interruption_type", "turn_depth")
    return {id: dict(zip(names, facts, strict=True)) for id, *facts in known}


def cut_in_lines(run: LiveRun, keys: Sequence[Key]) -> Iterator[str]:
    rows = cut_in_rows(run)
    for key in (key for key in keys if key in rows):
        row = rows[key]
        mark = " (simulated)" * row["simulated"]
        yield ""
        yield one_line(f"== {run.path.stem}, live, epoch {key[1]}{mark}: {run.path}")
        if reason := row.get("missing_reason"):
            yield one_line(f"Missing: {reason}")
        else:
            yield from map(one_line, _described(row))


def _described(row: Mapping[str, Any]) -> Iterator[str]:
    yield f"Type: {row['interruption_type']}"
    yield f"Reaction: {_REACTIONS[row['reaction']]}"
    if row["reaction"] != "missed":
        yield from _timings(row)
    recording = row["recording"]
    yield f"Recording: {recording}" + " (the file is gone)" * (not os.path.isfile(recording))
    until = "" if row["caller_end_s"] is None else f" to {row['caller_end_s']:.2f} s"
    yield f"The cut-in is in it from {row['cut_at_s']:.2f} s{until}."
    if os.path.isfile(events := f"{recording.removesuffix('.wav')}.events.jsonl"):
        yield f"Events: {events}"


def _timings(row: Mapping[str, Any]) -> Iterator[str]:
    for title, name in (("Stop time", "stop_s"), ("Response gap", "response_gap_s")):
        yield f"{title}: {'none' if row[name] is None else f'{row[name]:.2f} s'}"
    if row["flush_s"] is not None:
        yield f"Flush: {row['flush_s']:.2f} s"
    if row["mute"]:
        yield "Mute: the agent said nothing after the caller had finished."
    yield f"Speech was found by: {row['voice_activity'] or 'loudness alone'}"
