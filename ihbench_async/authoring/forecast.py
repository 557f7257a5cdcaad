"""What the rest of a generation should take, worked out without a call."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ihbench_async.authoring.generation import stored_conversations
from ihbench_async.authoring.mix import Outline
from ihbench_async.authoring.plan import GenerationPlan
from ihbench_async.authoring.workflow import Domains, Prompt, Staged
from ihbench_async.backends.registry import create_backend
from ihbench_async.config.settings import ModelConfig
from ihbench_async.planning.context import TYPICAL_REPLY_TOKENS, reply_estimate
from ihbench_async.planning.forecast import Forecast
from ihbench_async.store.resume import StoredRun
from ihbench_async.store.rows import ResponseRow, read_rows
from ihbench_async.usage import CHARACTERS_PER_TOKEN, Usage

CLIP_S = 11  # the benchmark's mean

# Typical sizes, in characters.
_ROUND = 400
_CALLER = 800
_KNOWLEDGE_BASE = 5000
_SYSTEM_PROMPT = 8000
_RUBRIC = 900
_SHORT_ANSWER = 300
_GOALS_IN_A_CALL = 5
_TURNS_TO_A_SPOKEN_FORM = 3  # one in so many has digits or symbols


class _Step(NamedTuple):
    prompt: str
    shown: int  # characters, besides the prompt's own
    answer: int = _SHORT_ANSWER


@dataclass(frozen=True)
class GenerationForecast:
    writer: Forecast
    baseline: Forecast
    clips: int


def forecast_generation(plan: GenerationPlan) -> GenerationForecast:
    """Makes the checks that a start makes, but needs no key and writes nothing."""
    config, stored = plan.writing_backend(needs_keys=False).config, stored_conversations(plan)
    left = [outline for outline in plan.outlines if (outline.id, 0) not in stored.rows]
    paid, steps = _paid_steps(stored), Counter[_Step]()
    depths = _unanswered_depths(plan, stored)
    for outline in left:
        depths.update(_sample_depths(outline))
        for step in _steps_of(outline, plan):
            paid[outline.id][step.prompt] -= 1
            steps[step] += paid[outline.id][step.prompt] < 0
    usage = sum((_times(count, _usage(config, step)) for step, count in steps.items()), Usage())
    clips = sum(max(each.turns - paid[each.id]["speech"], 0) for each in left)
    return GenerationForecast(
        Forecast(config, steps.total(), 0, usage),
        _of_baseline(plan, depths),
        clips if plan.synthesiser else 0,
    )


def _paid_steps(stored: StoredRun) -> defaultdict[str, Counter[str]]:
    """The answers that each conversation's latest draft will replay."""
    paid: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for entry in stored.journal:
        if "answer" in entry:
            both = entry["call"] == "assistant_interrupted"  # as version 0.1.0 asked
            paid[entry["sample_id"]].update(["assistant", "cut"] if both else [entry["call"]])
        elif "dropped" in entry:
            paid[entry["dropped"]].clear()
    return paid


def _sizes(plan: GenerationPlan) -> tuple[int, int]:
    """Of the system prompt and of the knowledge base."""
    match plan.workflow.content:
        case Prompt(system_prompt=prompt):
            return len(prompt), len(prompt)
        case Staged() as staged:
            knowledge = len(staged.model_dump_json(exclude={"system_prompt"}))
            return len(staged.system_prompt) or knowledge, knowledge
        case Domains():
            return _SYSTEM_PROMPT, _KNOWLEDGE_BASE


def _sample_depths(outline: Outline) -> list[int]:
    """The caller's turns up to each interruption, if those are spread evenly."""
    count = len(outline.interruptions)
    return [math.ceil(outline.turns * (number + 1) / count) for number in range(count)]


def _steps_of(outline: Outline, plan: GenerationPlan) -> Iterator[_Step]:
    """With no repair."""
    prompt, knowledge = _sizes(plan)
    match plan.workflow.content:
        case Prompt() if outline.number == 0:
            yield _Step("stages", prompt, knowledge)
        case Domains(domains=domains):
            if outline.number // len(domains) % _GOALS_IN_A_CALL == 0:
                yield _Step("goals", 0, _GOALS_IN_A_CALL * _SHORT_ANSWER)
            yield _Step("knowledge_base", _SHORT_ANSWER, knowledge)
            yield _Step("system_prompt", knowledge, prompt)
    yield _Step("intent", _CALLER, _CALLER)
    interrupted = _sample_depths(outline)
    for turn in range(1, outline.turns + 1):
        call = turn * _ROUND
        yield _Step("planner", knowledge + _CALLER + call)
        yield _Step("assistant", prompt + call)
        if turn in interrupted:
            yield _Step("cut", _ROUND)
            yield _Step("caller_interrupting", _CALLER + call)
            yield _Step("rubric", prompt + call, _RUBRIC)
        else:
            yield _Step("caller", _CALLER + call)
        yield _Step("verifier", prompt + knowledge // 2 + _CALLER + call + _RUBRIC)
        if plan.synthesiser and turn % _TURNS_TO_A_SPOKEN_FORM == 0:
            yield _Step("spoken_form", _SHORT_ANSWER)


def _usage(config: ModelConfig, step: _Step) -> Usage:
    own = (Path(__file__).with_name("prompts") / f"{step.prompt}.j2").stat().st_size
    usage = reply_estimate(config, own + step.shown, 0)
    thinking = usage.output_tokens - TYPICAL_REPLY_TOKENS
    return replace(usage, output_tokens=thinking + step.answer // CHARACTERS_PER_TOKEN)


def _times(count: int, usage: Usage) -> Usage:
    return Usage(**{name: count * tokens for name, tokens in vars(usage).items()})


def _unanswered_depths(plan: GenerationPlan, stored: StoredRun) -> Counter[int]:
    """Of the stored samples that have no baseline reply."""
    path = plan.folder / "baseline.jsonl"
    replies = read_rows(ResponseRow, path)[0] if stored.rows and path.exists() else {}
    return Counter(
        (index + 1) // 2
        for row in stored.rows.values()
        for index in (rubric["interrupting_user_message_index"] for rubric in row["rubrics"])
        if (f"{row['id']}_{index}", 0) not in replies
    )


def _of_baseline(plan: GenerationPlan, depths: Mapping[int, int]) -> Forecast:
    backend = create_backend(plan.baseline_model, needs_key=False)
    config, (prompt, _) = backend.config, _sizes(plan)
    usage, audio_s = Usage(), 0
    for depth, count in depths.items():
        clips = 0 if config.text_only else depth if config.history_modality == "audio" else 1
        tokens = clips * CLIP_S * backend.audio_tokens_per_second
        usage += _times(count, reply_estimate(config, prompt + depth * _ROUND, tokens))
        audio_s += count * clips * CLIP_S
    named = config.model_copy(update={"name": f"{config.name} (baseline)"})
    return Forecast(named, sum(depths.values()), audio_s, usage)
