"""Whether two runs were measured with the same yardstick."""

from __future__ import annotations

from collections.abc import Iterator

from ihbench_async.errors import UsageError
from ihbench_async.store.rows import Results

_JUDGE_SETTINGS = ("model", "reasoning_effort", "temperature")
_DIGESTS = {
    "judge_prompts": "the judge prompts differ",
    "dataset": "the datasets differ in their conversations or system prompts",
    "rubrics": "the datasets differ in their rubrics",
    "baseline": "the baseline replies differ",
}


def mismatches(first: Results, second: Results) -> Iterator[str]:
    """What would move the scores even if the model were the same."""
    if first.rows and second.rows:
        if first.simulated != second.simulated:
            yield "only one side is simulated"
        if first.toy_judge != second.toy_judge:
            yield "only one side had a toy judge"
    places = {row.sample_id: (row.conversation_id, row.interruption_type) for row in first.rows}
    for row in second.rows:
        place = (row.conversation_id, row.interruption_type)
        if places.get(row.sample_id, place) != place:
            yield f"the datasets differ: {row.sample_id} is another sample in each"
            break
    if first.manifest and second.manifest:
        ours, theirs = first.manifest.settings, second.manifest.settings
        for key in _JUDGE_SETTINGS:
            if ours.get(key) != theirs.get(key):
                shown = (str(settings.get(key, "unset")) for settings in (ours, theirs))
                yield f"the judges differ in {key}: {' and '.join(shown)}"
        yield from (text for key, text in _DIGESTS.items() if ours.get(key) != theirs.get(key))


def doubts(first: Results, second: Results) -> Iterator[str]:
    """What may be harmless, or can't be checked."""
    if not (first.manifest and second.manifest):
        yield "A side has no manifest, so its judge and dataset could not be checked."
        return
    ours, theirs = first.manifest.settings, second.manifest.settings
    if any(ours.get(key) != theirs.get(key) for key in ("base_url", "endpoint_name")):
        yield "The judges were reached at different endpoints."
    if ours.get("protocol") != theirs.get("protocol"):
        yield "The protocols differ, and with them the A/B order in odd epochs."


def require_comparable(first: Results, second: Results, *, force: bool) -> list[str]:
    """Raises `UsageError` for a mismatch; or, with `force`, returns a warning of each."""
    both = f"{first.path} and {second.path}"
    samples = [{sample_id for sample_id, _ in results.planned} for results in (first, second)]
    if all(samples) and samples[0].isdisjoint(samples[1]):
        raise UsageError(f"{both} were made on different datasets: they share no sample")
    found = list(mismatches(first, second))
    if found and not force:
        listed = "".join(f"\n  {text}" for text in found)
        raise UsageError(f"{both} are not comparable:{listed}\nIf that is meant, add --force.")
    return [f"Compared by force: {text}." for text in found]
