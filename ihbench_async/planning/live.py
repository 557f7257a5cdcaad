"""All that can be checked before a live call is placed, and what is left to do. Writes nothing."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ihbench_async.audio.cache import ClipFile
from ihbench_async.audio.clip import AudioFormat
from ihbench_async.audio.voice_activity import DEFAULT_MODEL, model_file
from ihbench_async.backends.links.registry import LiveAgent, check_rates, create_live_agent
from ihbench_async.config.live import CallConfig
from ihbench_async.config.model_names import warn_of_retirements
from ihbench_async.dataset.model import ClipId, Dataset
from ihbench_async.errors import DataError, UsageError, noting
from ihbench_async.limits.boundary import explain
from ihbench_async.planning.context import ContextBuilder
from ihbench_async.planning.dials import Dial, plan_dials
from ihbench_async.planning.forecast import Forecast
from ihbench_async.planning.manifests import responses_manifest
from ihbench_async.planning.plan import Job, Plan, Task, job_in_folder
from ihbench_async.planning.preflight import check_data, readable_dataset
from ihbench_async.store.journal import finished_cut_ins
from ihbench_async.store.resume import StoredRun, resume
from ihbench_async.usage import Usage

NO_MODEL = "none"

log = logging.getLogger(__name__)


def live_job(config: CallConfig, folder: Path) -> Job:
    name = job_in_folder(config, folder).name
    return Job(name=name, model=config, responses=folder / "calls" / f"{name}.jsonl")


def load_live_inputs(
    load_data: Callable[[], Dataset], load_configs: Sequence[Callable[[], CallConfig]]
) -> tuple[Dataset, list[CallConfig]]:
    """Raises one error with the faults of them all."""
    faults: list[str] = []
    configs = []
    for load in load_configs:
        with noting(faults):
            configs.append(load())
    dataset = readable_dataset(load_data, faults)
    if faults or dataset is None:
        raise DataError(faults)
    return dataset, configs


@dataclass(frozen=True, kw_only=True)
class CheckedCalls:
    job: Job
    agent: LiveAgent
    rates: tuple[int, int]  # the caller's and the agent's
    context: ContextBuilder
    clips: Mapping[ClipId, ClipFile]
    tasks: list[Task]
    stored: StoredRun
    dials: list[Dial]  # for the cut-ins that are still to be made

    def tokens(self, dial: Dial) -> Usage:
        """A guess: one reply for each of the caller's turns. A deployed bot bills us for none."""
        if not self.agent.bills_tokens:
            return Usage()
        return sum([self.context.estimate(dial.cut_ins[-1])] * max(2, len(dial.lines)), Usage())

    def dollars_by_minute(self, dial: Dial) -> float:
        return (self.agent.config.price_per_minute or 0) * dial.typical_seconds(self.clips) / 60

    def forecast(self) -> Forecast:
        config, seconds = self.agent.config, [d.typical_seconds(self.clips) for d in self.dials]
        return Forecast(
            config,
            requests=len(self.dials),
            audio_s=sum(seconds),
            usage=sum(map(self.tokens, self.dials), Usage()),
            pacing_s=max([*seconds, sum(seconds) / config.max_workers]),
            cost_by_minute=sum(map(self.dollars_by_minute, self.dials)),
        )


def check_calls(plan: Plan, *, needs_keys: bool = True) -> list[CheckedCalls]:
    faults: list[str] = []
    agents = []
    if plan.protocol != "default":
        faults.append("the paper has no live calls, so --protocol paper can't go with them")
    with noting(faults):
        plan.selection.check(plan.dataset)
    for job in plan.jobs:
        with noting(faults):
            assert isinstance(job.model, CallConfig)
            agent = create_live_agent(job.model, needs_key=needs_keys)
            agents.append((agent, rates_of(agent)))
    clips = check_data(plan.dataset, faults, audio=True, baselines=False)
    if faults:
        raise DataError(faults)
    warn_of_retirements(*(job.model for job in plan.jobs))
    return [_checked(plan, job, *each, clips) for job, each in zip(plan.jobs, agents, strict=True)]


def rates_of(agent: LiveAgent) -> tuple[int, int]:
    try:
        link = agent.new_link()
    except Exception as error:  # a user's own link may raise anything
        raise UsageError(f"{agent.config.name}: {explain(error, agent.config.secrets)}") from error
    check_rates(link)
    return link.caller_rate, link.agent_rate


def _checked(
    plan: Plan, job: Job, agent: LiveAgent, rates: tuple[int, int], clips: Mapping[ClipId, ClipFile]
) -> CheckedCalls:
    if not agent.bills_tokens:
        agent.backend.audio_format = AudioFormat("pcm16", rates[0])
    tasks, context = plan.tasks(), ContextBuilder(plan.dataset, clips, agent.backend)
    manifest = responses_manifest(plan, context, clips, tasks, "calls")
    stored = resume(job.responses, manifest, overwrite=plan.overwrite, samples=plan.own_samples())
    done = stored.rows.keys() | finished_cut_ins(stored.journal).keys()
    left = [task for task in tasks if task.key not in done]
    return CheckedCalls(
        job=job,
        agent=agent,
        rates=rates,
        context=context,
        clips=clips,
        tasks=tasks,
        stored=stored,
        dials=plan_dials(plan.dataset, left, with_history=agent.takes_history),
    )


def voice_activity_model(name: str | None) -> tuple[str | None, Path | None]:
    """Its name for the rows, and its file. A model that was asked for by name must be there."""
    if name == NO_MODEL:
        return None, None
    try:
        return (Path(name).name if name else DEFAULT_MODEL), model_file(name or DEFAULT_MODEL)
    except UsageError as error:
        if name:
            raise
        log.warning(
            "Speech will be found by loudness alone, so music or a beep would count as speech, "
            "and the rows will say so. --voice-activity-model takes a path. The cause: %s",
            error,
        )
        return None, None
