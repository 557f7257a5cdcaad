"""Whether two runs were measured with the same yardstick."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ihbench_async.config.secrets import same_setting
from ihbench_async.errors import UsageError
from ihbench_async.store.results import Results

Check = Callable[[Results, Results], Iterator[str]]

_JUDGE_SETTINGS = ("model", "reasoning_effort", "temperature")
_DATA_DIGESTS = {
    "dataset": "the datasets differ in their conversations",
    "rubrics": "the datasets differ in their rubrics",
    "baseline": "the baseline replies differ",
}
_INPUT_DIGESTS = {"system_prompts": "the system prompts differ", "audio": "the audio differs"}


def mismatches(first: Results, second: Results) -> Iterator[str]:
    """What would move the scores even if the agent were the same."""
    if first.rows and second.rows:
        if first.simulated != second.simulated:
            yield "only one side is simulated"
        if first.toy_judge != second.toy_judge:
            yield "only one side had a toy judge"
    yield from _judge_mismatches(first, second)
    yield from data_mismatches(first, second)


def _judge_mismatches(first: Results, second: Results) -> Iterator[str]:
    if not (first.manifest and second.manifest):
        if len({row.fingerprint for row in (*first.rows, *second.rows)} - {None}) > 1:
            yield "the rows' fingerprints differ, and a manifest that would say why is missing"
        return
    ours, theirs = first.manifest.settings, second.manifest.settings
    for key in _JUDGE_SETTINGS:
        if ours.get(key) != theirs.get(key):
            shown = (str(settings.get(key, "unset")) for settings in (ours, theirs))
            yield f"the judges differ in {key}: {' and '.join(shown)}"
    if not same_setting(ours.get("extra_body"), theirs.get("extra_body")):
        yield "the judges differ in extra_body"
    if ours.get("judge_prompts") != theirs.get("judge_prompts"):
        yield "the judge prompts differ"


def data_mismatches(first: Results, second: Results) -> Iterator[str]:
    """In what the judges were asked about."""
    places = {row.sample_id: (row.conversation_id, row.interruption_type) for row in first.rows}
    for row in second.rows:
        place = (row.conversation_id, row.interruption_type)
        if places.get(row.sample_id, place) != place:
            yield f"the datasets differ: {row.sample_id} is another sample in each"
            break
    if first.manifest and second.manifest:
        ours, theirs = first.manifest.settings, second.manifest.settings
        yield from (text for key, text in _DATA_DIGESTS.items() if ours.get(key) != theirs.get(key))


def input_changes(first: Results, second: Results) -> Iterator[str]:
    """In what only the agent was given. To a gate, this may be the very change under test."""
    for key, text in _INPUT_DIGESTS.items():
        if len({results.model_settings.get(key) for results in (first, second)} - {None}) > 1:
            yield text


def doubts(first: Results, second: Results) -> Iterator[str]:
    """What may be meant or harmless, or can't be checked."""
    yield from (f"{text.capitalize()}." for text in input_changes(first, second))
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
    if ours.get("protocol") != theirs.get("protocol"):
        yield "The protocols differ, and with them the A/B order in odd epochs."


def require_comparable(first: Results, second: Results, *checks: Check, force: bool) -> list[str]:
    """Raises `UsageError` for what `checks` find; or, with `force`, returns a warning of each."""
    both = f"{first.path} and {second.path}"
    samples = [{id for id, _ in results.planned_in_all_shards} for results in (first, second)]
    if all(samples) and samples[0].isdisjoint(samples[1]):
        raise UsageError(f"{both} were made on different datasets: they share no sample")
    found = [text for check in checks for text in check(first, second)]
    if found and not force:
        listed = "".join(f"\n  {text}" for text in found)
        raise UsageError(f"{both} are not comparable:{listed}\nIf that is meant, add --force.")
    return [f"Compared by force: {text}." for text in found]
