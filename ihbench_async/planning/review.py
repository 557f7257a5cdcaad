"""What is left to transcribe and judge of a file of calls, and its checks. Writes nothing.

Transcripts are stored as a responses file, so that one set of rules decides which verdicts hold.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from ihbench_async.backends.registry import recogniser_for
from ihbench_async.config.settings import (
    NO_TOKENS,
    JudgeConfig,
    ModelConfig,
    TranscriberConfig,
)
from ihbench_async.errors import UsageError
from ihbench_async.judging.judge import checked_judge_config
from ihbench_async.judging.live_questions import live_prompts_digest
from ihbench_async.judging.questions import TYPICAL_VERDICT, Prompts
from ihbench_async.planning.forecast import Forecast
from ihbench_async.planning.preflight import relative_path
from ihbench_async.planning.selection import Selection
from ihbench_async.speech.recognition import Recogniser, with_transcriber_key
from ihbench_async.store.live_run import results_path, transcripts_path
from ihbench_async.store.manifest import Manifest, describe_run, read_manifest
from ihbench_async.store.resume import StoredRun, judges, replies_in, resume
from ihbench_async.store.rows import CutInRow, Key, ResponseRow, read_rows
from ihbench_async.usage import Usage

_QUESTIONS_FOR_EACH = 2  # whether the line fits, and RQ
_TYPICAL_SPEECH_S = 30  # transcribed for each cut-in


@dataclass(frozen=True, kw_only=True)
class ReviewPlan:
    """With no `judge`, calls are only transcribed. `results` is by default beside the calls."""

    transcriber: TranscriberConfig | None = None
    judge: JudgeConfig | None = None
    judge_prompts: Path | None = None
    results: Path | None = None
    overwrite: bool = False
    calls_are_new: bool = False  # so that no stored transcript is of them

    def files(self, calls: Path) -> list[Path]:
        judged = [self.results or results_path(calls)] if self.judge else []
        return [transcripts_path(calls), *judged]


@dataclass(frozen=True, kw_only=True)
class CheckedReview:
    calls: StoredRun
    transcriber: TranscriberConfig | None
    recogniser: Recogniser | None
    transcripts: StoredRun
    replies: dict[Key, ResponseRow]  # the transcripts that are of the calls as they are now
    judge: JudgeConfig | None = None
    prompts: Prompts | None = None
    results: StoredRun | None = None
    judged: set[Key] = field(default_factory=set)

    def forecast(self, keys: Collection[Key]) -> list[Forecast]:
        """For these cut-ins, whether they have been made yet or not."""
        rows = self.calls.rows
        keys = [key for key in keys if rows.get(key, {}).get("reaction") != "missed"]
        forecasts = []
        if self.recogniser and self.transcriber:
            count = sum(key not in self.replies for key in keys)
            seconds, price = count * _TYPICAL_SPEECH_S, self.transcriber.price_per_minute or 0
            forecasts += [
                Forecast(
                    self.recogniser.config, 3 * count, seconds, Usage(), 0, price * seconds / 60
                )
            ]
        if self.judge:
            count = _QUESTIONS_FOR_EACH * sum(key not in self.judged for key in keys)
            forecasts += [Forecast(self.judge, count, 0, sum([TYPICAL_VERDICT] * count, Usage()))]
        return forecasts


def check_review(
    plan: ReviewPlan,
    calls: StoredRun,
    *,
    samples: Collection[str] | None = None,
    needs_keys: bool = True,
) -> CheckedReview:
    """`samples` are a shard's own."""
    recogniser = open_recogniser(plan.transcriber, needs_key=needs_keys)
    transcripts = _transcripts(plan, calls, samples)
    stored = replies_in(transcripts)
    replies = {
        key: reply
        for key, reply in stored.items()
        if key in calls.rows and reply.is_of(calls.rows[key])
    }
    checked = CheckedReview(
        calls=calls,
        transcriber=plan.transcriber,
        recogniser=recogniser,
        transcripts=transcripts,
        replies=replies,
    )
    if plan.judge is None:
        return checked
    judge, prompts = (
        checked_judge_config(plan.judge, needs_key=needs_keys),
        Prompts(plan.judge_prompts),
    )
    path = plan.files(calls.path)[-1]
    recorded = judge.recorded() | {"live": True, "judge_prompts": prompts.digest}
    manifest = describe_run(
        "results", recorded | {"live_prompts": live_prompts_digest()}, judge.operational, ()
    )
    _link_to_calls(manifest, path, calls)
    manifest.responses = relative_path(transcripts.path, path.parent)
    manifest.responses_settings = transcripts.manifest.settings
    manifest.responses_fingerprint = transcripts.manifest.fingerprint
    results = resume(path, manifest, overwrite=plan.overwrite, samples=samples, replies=stored)
    return replace(
        checked,
        judge=judge,
        prompts=prompts,
        results=results,
        judged={key for key, row in results.rows.items() if judges(row, replies.get(key))},
    )


def stored_calls(
    path: Path, selection: Selection, limit: int | None
) -> tuple[StoredRun, list[Key]]:
    """A file of calls as it is, and the cut-ins in it that are selected."""
    rows, manifest = read_rows(CutInRow, path)
    if manifest is None:
        raise UsageError(f"{path}: its manifest is gone; run the `ihbench call` that made it again")
    in_order = sorted(rows.values(), key=lambda row: (row.epoch, row.key))
    keys = [
        row.key
        for row in in_order
        if selection.takes(row.sample_id, row.conversation_id, row.interruption_type)
    ]
    if not keys:
        raise UsageError(f"{path}: holds no cut-in that was selected")
    return resume(path, manifest), keys[:limit]


def open_recogniser(transcriber: TranscriberConfig | None, *, needs_key: bool) -> Recogniser | None:
    if transcriber is None:
        return None
    config = ModelConfig(name="transcriber", backend="hf", model=transcriber.model)
    keyed = with_transcriber_key(config.name, transcriber) if needs_key else transcriber
    recogniser = recogniser_for(config, keyed)
    if transcriber.price_per_minute is not None or not transcriber.base_url:
        recogniser.config = recogniser.config.model_copy(update={"prices": NO_TOKENS})
    return recogniser


def _transcripts(plan: ReviewPlan, calls: StoredRun, samples: Collection[str] | None) -> StoredRun:
    path, heard_by = transcripts_path(calls.path), plan.transcriber
    # By its model, so that the same recogniser may move to another address.
    about = heard_by and heard_by.model_dump(exclude={"base_url"}, exclude_none=True)
    recorded = {"live": True, "transcriber": about}
    if heard_by and heard_by.price_per_minute is not None:
        recorded["prices"] = NO_TOKENS.model_dump()
    manifest = describe_run("responses", recorded, {"prices"}, ())
    _link_to_calls(manifest, path, calls)
    # With no transcriber given, the transcripts that there are will do.
    waived = () if heard_by else ("transcriber",)
    try:
        stored = resume(
            path,
            manifest,
            overwrite=plan.calls_are_new,
            samples=samples,
            cut_ins=calls.rows,
            may_change=waived,
        )
    except UsageError as error:
        if not plan.overwrite:
            raise UsageError(
                f"{error}\nTo keep the calls and transcribe them again, use `ihbench judge "
                "--overwrite` on the file of calls."
            ) from error
        return resume(path, manifest, overwrite=True, samples=samples)
    if waived and stored.rows and (before := read_manifest(path)):
        stored.manifest.settings, stored.manifest.operational = before.settings, before.operational
    return stored


def _link_to_calls(manifest: Manifest, path: Path, calls: StoredRun) -> None:
    manifest.operational["calls"] = relative_path(calls.path, path.parent)
    if shard := calls.manifest.operational.get("shard"):
        manifest.operational["shard"] = shard
