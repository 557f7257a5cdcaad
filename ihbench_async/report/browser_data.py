"""What the page's sample browser is given: the rows, and the audio."""

from __future__ import annotations

import base64
import gzip
import io
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import soundfile

from ihbench_async.analysis.conditions import is_rq_only
from ihbench_async.analysis.scores import domain_names, type_order
from ihbench_async.audio.clip import AudioFormat, decode
from ihbench_async.dataset.model import Dataset, Message, Sample
from ihbench_async.report.datasets import describes, has_baselines_of, is_spoken
from ihbench_async.report.document import labelled, marks
from ihbench_async.store.results import Results
from ihbench_async.store.rows import Key, ResultRow

Json = dict[str, Any]

_WIDEBAND_RATE, _TELEPHONE_RATE = 16_000, 8_000
_MOST_WIDEBAND_CLIPS = 100
_BATCH = 64  # clips encoded between looks at the room that is left
_BLOCK = 2**16  # frames; libsndfile's Vorbis writer puts a whole write on the stack


def packed(runs: Mapping[str, Results], dataset: Dataset | None) -> str:
    """Compressed, as verdicts are wordy; and in base64, so that no text can end its tag."""
    types = {row.interruption_type for results in runs.values() for row in results.rows}
    samples = shown_samples(runs, dataset)
    calls = {each.conversation_id: dataset.conversation_of(each) for each in samples if dataset}
    data: Json = {
        "types": sorted(types, key=type_order),
        "runs": [_run(name, results, dataset) for name, results in runs.items()],
        "samples": {sample.id: _sample(sample, dataset) for sample in samples if dataset},
        "calls": {id: [_turn(each) for each in call.messages] for id, call in calls.items()},
    }
    labelled_items = [
        *data["samples"].values(),
        *(row for run in data["runs"] for row in run["rows"]),
    ]
    domains = domain_names(each.get("domain") for each in labelled_items)
    for each in labelled_items:
        if each.get("domain"):
            each["domain"] = domains[each["domain"]]
    return base64.b64encode(gzip.compress(orjson.dumps(data), 4, mtime=0)).decode()


def shown_samples(runs: Mapping[str, Results], dataset: Dataset | None) -> list[Sample]:
    if dataset is None:
        return []
    ids = {key[0] for run in runs.values() if describes(dataset, run) for key in run.planned}
    return [sample for sample in dataset.samples if sample.id in ids]


def _turn(message: Message) -> Json:
    uncut = message.uncut_text or ""
    unheard = uncut[len(message.text) :] if uncut.startswith(message.text) else ""
    turn = {"role": message.role, "text": message.text, "unheard": unheard}
    return turn if is_spoken(message) else {"silent": True}  # it keeps its place in the call


def _sample(sample: Sample, dataset: Dataset) -> Json:
    return {
        "call": sample.conversation_id,
        "index": sample.message_index,
        "type": sample.interruption_type,
        "depth": sample.depth,
        "domain": dataset.conversation_of(sample).domain,
        "criterion": sample.tf_criterion,
        "baseline": dataset.baseline(sample),
    }


def _run(name: str, results: Results, dataset: Dataset | None) -> Json:
    known = dataset if dataset and describes(dataset, results) else None
    baselines = known if known and has_baselines_of(known, results) else None
    samples = {sample.id: sample for sample in known.samples} if known else {}
    position = {sample_id: place for place, sample_id in enumerate(samples)}
    judged = {row.key: row for row in results.rows}
    rows = []
    # Epoch by epoch, so that neighbours in the list are different interruptions.
    for key in sorted(results.planned, key=lambda key: (key[1], position.get(key[0], 0), key[0])):
        row = _verdicts(judged[key], results) if key in judged else _unjudged(key, results)
        if baselines and (sample := samples.get(key[0])):
            own = baselines.baseline(sample, key[1])
            row |= {"baseline": own} if own != baselines.baseline(sample) else {}
        rows.append({"id": key[0], "epoch": key[1], **row})
    return {
        "name": labelled(name, marks(results)),
        "hasTf": not is_rq_only(results),
        "hasContext": known is not None,
        "hasBaseline": baselines is not None,
        "rows": rows,
    }


def _unjudged(key: Key, results: Results) -> Json:
    reply = results.replies.get(key)
    return {"reply": reply.response if reply else None, "tf": None, "rq": None, "criteria": []}


def _verdicts(row: ResultRow, results: Results) -> Json:
    return {
        "type": row.interruption_type,
        "depth": row.turn_depth,
        "domain": row.domain,
        "reply": results.reply_to(row),
        "ending": row.ending,
        "tf": None if row.tf_win_score is None else row.tf_win_score > 0.5,
        "position": row.tf_model_position,
        "why": row.tf_comparison_rationale,
        "rq": row.rq_pass,
        "criteria": [
            [each.criterion, each.met, each.rationale] for each in row.rq_assessments or ()
        ],
        "repeated": row.repeated_share,
        "continuation": row.continuation,
    }


def embedded_clips(paths: Mapping[str, Path], room: int) -> dict[str, str]:
    """Ogg files in base64, as far as `room` bytes go and the clips can be read.

    The benchmark has about 80 minutes. Opus would be smallest, but libsndfile encodes it seven
    times slower than Vorbis; ADPCM is quicker still, but twice the size, and no browser plays it.
    """
    rate = _WIDEBAND_RATE if len(paths) <= _MOST_WIDEBAND_CLIPS else _TELEPHONE_RATE
    keys = list(paths)
    clips: dict[str, str] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(keys), _BATCH):
            batch = keys[start : start + _BATCH]
            encoded = pool.map(partial(_as_ogg, rate=rate), (paths[key] for key in batch))
            for key, content in zip(batch, encoded, strict=True):
                text = base64.b64encode(content).decode()
                if (room := room - len(text)) < 0:
                    return clips
                if text:
                    clips[key] = text
    return clips


def _as_ogg(path: Path, rate: int) -> bytes:
    try:
        if rate == _WIDEBAND_RATE and soundfile.info(path).format == "OGG":
            return path.read_bytes()
        samples = np.frombuffer(decode(path, AudioFormat("pcm16", rate)).data, "<i2")
    except (OSError, soundfile.LibsndfileError):
        return b""
    content = io.BytesIO()
    with soundfile.SoundFile(
        content, "w", rate, 1, format="OGG", subtype="VORBIS", compression_level=0.95
    ) as file:
        for start in range(0, len(samples), _BLOCK):
            file.write(samples[start : start + _BLOCK])
    return content.getvalue()
