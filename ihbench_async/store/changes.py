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
    *,
    is_part: bool = False,
) -> list[str]:
    """A dataset may change in anything but `samples`, which are by default those planned before.

    `is_part` says that rows are taken from `before` one by one, each only if it judges the reply
    that is stored now.
    """
    if before.settings.get("rq_only"):  # TF can be added later
        waived = (*waived, "rq_only", "baseline")
    elif now.settings.get("rq_only"):
        return ["this run scores TF too, so it can't go on with --rq-only"]
    on_both = [key for key in _DATA if key in before.settings and key in now.settings]
    changes = _changes(before.settings, now.settings, (*waived, *on_both))
    samples = before.plan if samples is None else samples
    for key in _changed_data(before, now):
        if key not in waived:
            changes += _data_changes(key, before, now, samples)
    if before.responses_settings and now.responses_settings:
        # A responses file keeps its fingerprint while its dataset grows.
        source = before.responses_fingerprint or json_digest(before.responses_settings)
        waived = (*waived, *_DATA) if is_part or source == now.responses_fingerprint else waived
        of_replies = _changes(before.responses_settings, now.responses_settings, waived)
        changes += [f"for the responses, {change}" for change in of_replies]
    return changes


def changed_samples(before: Manifest, now: Manifest) -> set[str]:
    """Those planned before whose data is now different, or gone."""
    keys = _changed_data(before, now) if before.inputs and now.inputs else ()
    return {id for key in keys for id in _differing(key, before, now, before.plan)}


def _changed_data(before: Manifest, now: Manifest) -> list[str]:
    on_both = before.settings.keys() & now.settings.keys()
    return [key for key in _DATA if key in on_both and before.settings[key] != now.settings[key]]


def _differing(key: str, before: Manifest, now: Manifest, samples: Collection[str]) -> list[str]:
    then, since = before.inputs or {}, now.inputs or {}
    parts = [(then[part], since.get(part, {})) for part in _DATA[key] if part in then]
    return [id for id in samples if any(old.get(id) != new.get(id) for old, new in parts)]


def _data_changes(
    key: str, before: Manifest, now: Manifest, samples: Collection[str]
) -> Iterator[str]:
    if not (before.inputs and now.inputs):
        # Version 0.1.0 kept only the whole's digest, which the old conversations must still give.
        if not now.digests_then or now.digests_then(before).get(key) != before.settings[key]:
            yield f"{key}: {_WHAT[key]} may have changed for some sample; the run doesn't say which"
        return
    differing, present = _differing(key, before, now, samples), now.inputs["dataset"]
    if key == "dataset" and (gone := [id for id in differing if id not in present]):
        yield f"the dataset no longer has {_listed(gone)}"
    if changed := [id for id in differing if id in present]:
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
