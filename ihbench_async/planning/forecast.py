"""What the rest of a run should take, worked out without a call."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ihbench_async.config.settings import EndpointConfig, JudgeConfig
from ihbench_async.errors import UsageError
from ihbench_async.judging.questions import Questions, verdict_estimate
from ihbench_async.limits.quota import RateLimits
from ihbench_async.planning.context import TYPICAL_REPLY_TOKENS, ContextBuilder
from ihbench_async.planning.plan import plan_sessions
from ihbench_async.planning.preflight import CheckedJob, CheckedPlan
from ihbench_async.usage import CHARACTERS_PER_TOKEN, Usage

_TYPICAL_REPLY = "x" * TYPICAL_REPLY_TOKENS * CHARACTERS_PER_TOKEN


@dataclass(frozen=True)
class Forecast:
    config: EndpointConfig
    requests: int
    audio_s: float  # in the requests' contexts, which is what is billed
    usage: Usage
    pacing_s: float = 0
    cost_by_minute: float = 0

    @property
    def cost(self) -> float | None:
        if not self.requests:
            return 0
        of_tokens = self.config.prices.cost(self.usage) if self.config.prices else None
        return None if of_tokens is None else of_tokens + self.cost_by_minute

    @property
    def quota_s(self) -> float | None:
        """The least time that the stated quotas allow."""
        stated = RateLimits(self.config.requests_per_minute, self.config.tokens_per_minute)
        return stated.least_seconds(self.requests, self.usage.total_tokens)


def forecast(checked: CheckedPlan) -> list[Forecast]:
    """One for each model, then one for the judge."""
    forecasts = [_of_model(job, job.context) for job in checked.jobs if job.context]
    if checked.judge and checked.questions:
        forecasts.append(_of_judge(checked.jobs, checked.judge, checked.questions))
    return forecasts


def require_prices(checked: CheckedPlan) -> None:
    if unpriced := [each.config.name for each in forecast(checked) if each.cost is None]:
        raise UsageError(
            f"--max-cost needs `prices` for all kinds of token used by: {', '.join(unpriced)}"
        )


def _of_model(job: CheckedJob, context: ContextBuilder) -> Forecast:
    config, tasks = context.config, job.unanswered
    sessions = plan_sessions(tasks, shared=config.session == "conversation")
    paced = [sum(context.paced_seconds(each.sample) for each in s.samples) for s in sessions]
    return Forecast(
        config,
        requests=len(tasks),
        audio_s=sum(context.audio_seconds(task.sample) for task in tasks),
        usage=sum((context.estimate(task.sample) for task in tasks), Usage()),
        pacing_s=max([*paced, sum(paced) / config.max_workers]),
        cost_by_minute=context.recognition_cost(task.sample for task in tasks),
    )


def _of_judge(jobs: Iterable[CheckedJob], config: JudgeConfig, questions: Questions) -> Forecast:
    calls = []
    for job in (job for job in jobs if job.results):
        verdicts = job.stored_verdicts()
        for task in job.unjudged:
            reply = job.replies.get(task.key)
            if reply is None and job.backend is None:
                continue
            text = (reply.response or "") if reply else _TYPICAL_REPLY
            for kind in questions.with_both_orders(job.job.both_orders).kinds:
                if not (reply and verdicts.find(reply, kind)):
                    question = questions.about(kind, task.sample, task.epoch, text)
                    calls.append(verdict_estimate(config, question))
    return Forecast(config, len(calls), 0, sum(calls, Usage()))
