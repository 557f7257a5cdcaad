"""Whether two runs were measured with the same yardstick."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from ihbench_async.analysis.conditions import Run, is_rq_only, judge_of, line_of
from ihbench_async.config.secrets import same_setting
from ihbench_async.errors import UsageError
from ihbench_async.store.live_run import LiveRun
from ihbench_async.store.manifest import Manifest
from ihbench_async.store.results import Results

R = TypeVar("R", Results, LiveRun)

_JUDGE_SETTINGS = ("model", "reasoning_effort", "temperature")
_DATA_DIGESTS = {
    "dataset": "the datasets differ in their conversations",
    "rubrics": "the datasets differ in their rubrics",
    "baseline": "the baseline replies differ",
}
_INPUT_DIGESTS = {"system_prompts": "the system prompts differ", "audio": "the audio differs"}
_AGENT_SETTINGS = {
    "system_prompt": "the system_prompt setting differs",
    "system_prompt_suffix": "the system_prompt_suffix setting differs",
    "tools": "the tools differ",
}
_SAMPLES_NAMED = 3


def samples_of(results: Run) -> set[str]:
    return {sample_id for sample_id, _ in results.planned_in_all_shards}


def mismatches(first: Results, second: Results, *, shared: bool = False) -> Iterator[str]:
    """What would move the scores even if the agent were the same.

    With `shared`, only the samples that both have are to be compared.
    """
    if first.rows and second.rows:
        if first.simulated != second.simulated:
            yield "only one side is simulated"
        if first.toy_judge != second.toy_judge:
            yield "only one side had a toy judge"
    yield from _judge_mismatches(first, second)
    yield from data_mismatches(first, second, shared=shared)


def _judge_mismatches(first: Results, second: Results) -> Iterator[str]:
    if not (first.manifest and second.manifest):
        if len({row.fingerprint for row in (*first.rows, *second.rows)} - {None}) > 1:
            yield "the rows' fingerprints differ, and a manifest that would say why is missing"
        return
    yield from _judge_changes(first.manifest, second.manifest)


def _judge_changes(first: Manifest, second: Manifest) -> Iterator[str]:
    ours, theirs = first.settings, second.settings
    for key in _JUDGE_SETTINGS:
        if ours.get(key) != theirs.get(key):
            shown = (str(settings.get(key, "unset")) for settings in (ours, theirs))
            yield f"the judges differ in {key}: {' and '.join(shown)}"
    if not same_setting(ours.get("extra_body"), theirs.get("extra_body")):
        yield "the judges differ in extra_body"
    if any(ours.get(key) != theirs.get(key) for key in ("judge_prompts", "live_prompts")):
        yield "the judge prompts differ"


def data_mismatches(first: R, second: R, *, shared: bool = False) -> Iterator[str]:
    """In the samples, and in what the judges were asked about them."""
    places = {row.sample_id: (row.conversation_id, row.interruption_type) for row in first.rows}
    for row in second.rows:
        place = (row.conversation_id, row.interruption_type)
        if places.get(row.sample_id, place) != place:
            yield f"the datasets differ: {row.sample_id} is another sample in each"
            break
    if not (first.manifest and second.manifest):
        return
    ours, theirs = samples_of(first), samples_of(second)
    by_sample = shared or ours == theirs
    parts = {"dataset": ["dataset"]}
    if isinstance(first, Results):
        parts["rubrics"] = ["rq_criteria"]
        if not (is_rq_only(first) or is_rq_only(second)):
            parts |= {"rubrics": ["rq_criteria", "tf_criteria"], "baseline": ["baseline"]}
    for key, names in parts.items():
        changed = _changed(first.manifest, second.manifest, names, ours & theirs)
        if by_sample and changed is not None:
            if changed:
                yield f"{_DATA_DIGESTS[key]}, at {_listed(changed)}"
        elif first.manifest.settings.get(key) != second.manifest.settings.get(key):
            yield _DATA_DIGESTS[key]


def _changed(
    first: Manifest | None, second: Manifest | None, parts: Iterable[str], samples: set[str]
) -> list[str] | None:
    """The samples that differ in any of `parts`. None if a side didn't record them one by one."""
    if not (first and first.inputs and second and second.inputs):
        return None
    changed = set()
    for part in parts:
        ours, theirs = first.inputs.get(part, {}), second.inputs.get(part, {})
        if not samples <= ours.keys() & theirs.keys():
            return None
        changed |= {sample for sample in samples if ours[sample] != theirs[sample]}
    return sorted(changed)


def _listed(samples: Sequence[str]) -> str:
    rest = len(samples) - _SAMPLES_NAMED
    return ", ".join(samples[:_SAMPLES_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def input_changes(first: Run, second: Run) -> Iterator[str]:
    """In what only the agent was given. To a gate, this may be the very change under test."""
    ours, theirs = first.model_settings, second.model_settings
    for key, text in _INPUT_DIGESTS.items():
        if (differ := differ_in_input(first, second, key)) is None:
            yield f"{text}, though perhaps only in samples that are not compared"
        elif differ:
            yield text
    if ours and theirs:
        yield from (
            text
            for key, text in _AGENT_SETTINGS.items()
            if not same_setting(ours.get(key), theirs.get(key))
        )


def differ_in_input(first: Run, second: Run, part: str) -> bool | None:
    """In `system_prompts` or `audio`, on the samples that both have. None if it can't be told."""
    ours, theirs = first.model_settings, second.model_settings
    if len({ours.get(part), theirs.get(part)} - {None}) < 2:
        return False
    samples = samples_of(first) & samples_of(second)
    changed = _changed(_agent_manifest(first), _agent_manifest(second), [part], samples)
    if changed is not None:
        return bool(changed)
    return True if ours.get("dataset") == theirs.get("dataset") else None


def _agent_manifest(run: Run) -> Manifest | None:
    return run.responses_manifest if isinstance(run, Results) else run.manifest


def line_changes(first: Run, second: Run) -> Iterator[str]:
    """In what was done to the caller's audio. This too may be the change under test."""
    lines = line_of(first), line_of(second)
    noises = {results.model_settings.get("noise_digest") for results in (first, second)}
    if str(lines[0]) != str(lines[1]):
        yield f"the lines differ: {'; and '.join(str(line or 'a clean line') for line in lines)}"
    elif lines[0] and len(noises) > 1:
        yield "the noise files have one name, but differ"


def doubts(first: Results, second: Results) -> Iterator[str]:
    """What may be meant or harmless, or can't be checked."""
    for text in (*input_changes(first, second), *line_changes(first, second)):
        yield f"{text[0].upper()}{text[1:]}."
    if not (first.manifest and second.manifest):
        yield "A side has no manifest, so its judge and dataset could not be checked."
        return
    ours, theirs = first.manifest.settings, second.manifest.settings
    if not all(same_setting(ours.get(k), theirs.get(k)) for k in ("base_url", "endpoint_name")):
        yield "The judges were reached at different endpoints."
    judges = [{row.rq_judged_by for row in each.rows} - {None} for each in (first, second)]
    if all(judges) and judges[0] != judges[1]:
        names = (", ".join(sorted(map(str, each))) for each in judges)
        yield f"The judges gave different names: {' and '.join(names)}."
    has_tf = not (is_rq_only(first) or is_rq_only(second))
    if has_tf and ours.get("protocol") != theirs.get("protocol"):
        yield "The protocols differ, and with them the A/B order in odd epochs."


def live_mismatches(first: LiveRun, second: LiveRun, *, shared: bool = False) -> Iterator[str]:
    """What would move live scores even if the agent were the same."""
    if first.rows and second.rows and first.simulated != second.simulated:
        yield "only one side is simulated"
    ours, theirs = (
        {row.voice_activity or "loudness" for row in run.rows if row.reaction != "missed"}
        for run in (first, second)
    )
    if ours and theirs and ours != theirs:
        names = (", ".join(sorted(each)) for each in (ours, theirs))
        yield f"speech was found in different ways: by {'; and by '.join(names)}"
    if first.results_manifest and second.results_manifest:
        yield from _judge_changes(first.results_manifest, second.results_manifest)
    elif first.results and second.results and judge_of(first) != judge_of(second):
        yield f"the judges differ: {judge_of(first)} and {judge_of(second)}"
    heard_by = [run.transcripts_manifest for run in (first, second)]
    models = [(m.settings.get("transcriber") or {}).get("model") for m in heard_by if m]
    if len({*models} - {None}) > 1:
        yield f"the transcribers differ: {' and '.join(map(str, models))}"
    yield from data_mismatches(first, second, shared=shared)


def live_doubts(first: LiveRun, second: LiveRun) -> Iterator[str]:
    for text in (*input_changes(first, second), *line_changes(first, second)):
        yield f"{text[0].upper()}{text[1:]}."
    ours, theirs = (run.model_settings.get("backend") for run in (first, second))
    if not (first.manifest and second.manifest):
        yield "A side has no manifest, so its dataset and clips could not be checked."
    elif ours != theirs:
        yield f"The backends differ: {ours} and {theirs}."


def require_comparable(
    first: R, second: R, *checks: Callable[[R, R], Iterator[str]], force: bool, advice: str = ""
) -> list[str]:
    """Raises `UsageError` for what `checks` find; or, with `force`, returns a warning of each."""
    both = f"{first.path} and {second.path}"
    samples = samples_of(first), samples_of(second)
    if all(samples) and samples[0].isdisjoint(samples[1]):
        raise UsageError(f"{both} were made on different datasets: they share no sample")
    found = [text for check in checks for text in check(first, second)]
    if found and not force:
        listed = "".join(f"\n  {text}" for text in found)
        advice = advice or "If that is meant, add --force."
        raise UsageError(f"{both} are not comparable:{listed}\n{advice}")
    return [f"Compared by force: {text}." for text in found]
