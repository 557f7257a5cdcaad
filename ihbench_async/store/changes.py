"""What differs between the manifest of stored rows and that of a new start, in words."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import takewhile
from typing import Any

import orjson

from ihbench_async.config.secrets import same_setting
from ihbench_async.files.digest import json_digest
from ihbench_async.store.manifest import Manifest

# Each setting that is a digest of the whole dataset, with its parts in `Manifest.inputs`.
_DATA = {
    "dataset": ("dataset",),
    "system_prompts": ("system_prompts",),
    "audio": ("audio",),
    "rubrics": ("rq_criteria", "tf_criteria"),
    "baseline": ("baseline",),
}
_WHAT = {
    "dataset": "the conversation",
    "system_prompts": "the dataset's system prompt",
    "audio": "the audio",
    "rubrics": "the rubric",
    "baseline": "the baseline reply",
    "judge_prompts": "the text of the judge prompts",
    "backend": "the agent's code",
    "noise_digest": "the sound in the noise file",
}
_DIGEST = re.compile(r"(^|python:| #)[0-9a-f]{16}\b")
_LISTED_SAMPLES = 3
_SHOWN_CHARACTERS = 80


def changed_settings(
    before: Manifest,
    now: Manifest,
    waived: Collection[str] = (),
    samples: Collection[str] | None = None,
) -> list[str]:
    """A dataset may change in anything but `samples`, which are by default those planned before."""
    if before.settings.get("rq_only"):  # TF can be added later
        waived = (*waived, "rq_only", "baseline")
    elif now.settings.get("rq_only"):
        return ["this run scores TF too, so it can't go on with --rq-only"]
    on_both = [key for key in _DATA if key in before.settings and key in now.settings]
    changes = _changes(before.settings, now.settings, (*waived, *on_both))
    for key in on_both:
        if key not in waived and before.settings[key] != now.settings[key]:
            changes += _data_changes(key, before, now, before.plan if samples is None else samples)
    if before.responses_settings and now.responses_settings:
        # A responses file keeps its fingerprint while its dataset grows.
        source = before.responses_fingerprint or json_digest(before.responses_settings)
        waived = (*waived, *_DATA) if source == now.responses_fingerprint else waived
        of_replies = _changes(before.responses_settings, now.responses_settings, waived)
        changes += [f"for the responses, {change}" for change in of_replies]
    return changes


def _data_changes(
    key: str, before: Manifest, now: Manifest, samples: Collection[str]
) -> Iterator[str]:
    if not (before.inputs and now.inputs):
        # Version 0.1.0 kept only the whole's digest, which the old conversations must still give.
        if not now.digests_of or now.digests_of(before.plan).get(key) != before.settings[key]:
            yield f"{key}: {_WHAT[key]} of some sample has changed"
        return
    parts = [(before.inputs[p], now.inputs.get(p, {})) for p in _DATA[key] if p in before.inputs]
    gone = [id for id in samples if id not in now.inputs["dataset"]]
    changed = [
        id
        for id in samples
        if id in now.inputs["dataset"] and any(old.get(id) != new.get(id) for old, new in parts)
    ]
    if gone and key == "dataset":
        yield f"the dataset no longer has {_listed(gone)}"
    if changed:
        yield f"{key}: {_WHAT[key]} has changed for {_listed(changed)}"


def _listed(ids: list[str]) -> str:
    more = len(ids) - _LISTED_SAMPLES
    return ", ".join(sorted(ids)[:_LISTED_SAMPLES]) + f" and {more} more" * (more > 0)


def _changes(
    before: Mapping[str, Any], now: Mapping[str, Any], waived: Collection[str]
) -> list[str]:
    # Naming an endpoint is how the user says that a new address is the same server.
    if "endpoint_name" in now and "endpoint_name" not in before:
        waived = (*waived, "base_url", "endpoint_name")
    return [
        _change(key, before.get(key), now.get(key))
        for key in {**before, **now}
        if not same_setting(before.get(key), now.get(key)) and key not in waived
    ]


def _change(key: str, before: Any, now: Any) -> str:
    def without_digests(value: Any) -> str:
        if isinstance(value, str):
            value = _DIGEST.sub("", value) or "(a digest)"
        return "unset" if value is None else _DIGEST.sub("", orjson.dumps(value).decode())

    old, new = without_digests(before), without_digests(now)
    if old == new:
        what = "a variable's value" if "${" in old else _WHAT.get(key, "its content")
        return f"{key}: {what} has changed"
    if '"(a digest)"' in (old, new):
        return f"{key} has changed"
    # Of a long text, show the place where it starts to differ.
    alike = sum(1 for _ in takewhile(bool, map(str.__eq__, old, new)))
    start = max(0, alike - _SHOWN_CHARACTERS // 2)
    start *= max(len(old), len(new)) > 2 * _SHOWN_CHARACTERS
    old, new = (_excerpt(text, start) for text in (old, new))
    return f"{key} was {old} and is now {new}"


def _excerpt(text: str, start: int) -> str:
    end = start + 2 * _SHOWN_CHARACTERS
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))
