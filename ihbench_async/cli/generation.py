"""Runs a plan for `ihbench generate`: its account, and the exit status."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack

import anyio
import typer

from ihbench_async.authoring.card import losses, publish, repair_count, sample_counts
from ihbench_async.authoring.generation import Generation
from ihbench_async.authoring.plan import GenerationPlan
from ihbench_async.cli.execution import (
    INTERRUPTED,
    prepare_process,
    progress_and_ctrl_c,
    run_with_progress,
)
from ihbench_async.cli.messages import how_to_go_on, print_outcomes, spent
from ihbench_async.cli.options import Exit
from ihbench_async.engine.progress import JobProgress

_LISTED_LOSSES = 20


def execute_generation(plan: GenerationPlan) -> None:
    errors = prepare_process()

    async def run() -> Exit:
        with ExitStack() as files:
            generation, baseline = Generation(plan, files), None
            progress = JobProgress(plan.model.name, conversations=generation.progress)
            async with progress_and_ctrl_c(generation.limiters.halt, [progress], errors):
                await generation.write_conversations()
            for line in _account(generation):
                errors.print(line, soft_wrap=True)
            if generation.rows and not generation.stopped:
                async with generation.open_baseline() as pipeline:
                    await run_with_progress(pipeline, errors)
                    [baseline] = pipeline.outcomes()
                print_outcomes([baseline], files_are_kept=True, overwrote=plan.overwrite)
            publish(generation, baseline)
        if generation.limiters.storage_failure:
            return Exit.INCOMPLETE
        if baseline and baseline.complete and not generation.unfinished:
            text_only = " --text-only" * (plan.synthesiser is None)
            command = f"ihbench run --dataset {plan.folder}{text_only} --config MODEL"
            errors.print(f"\nNext: {command} --output-dir runs/mine", soft_wrap=True)
            return Exit.COMPLETE
        if not baseline or baseline.complete:
            errors.print(how_to_go_on(plan.overwrite))
        return (
            Exit.INTERRUPTED if generation.limiters.halt.reason == INTERRUPTED else Exit.INCOMPLETE
        )

    raise typer.Exit(anyio.run(run))


def _account(generation: Generation) -> Iterator[str]:
    progress, counts = generation.progress, sample_counts(generation)
    name = generation.plan.model.name + " (simulated)" * progress.simulated
    yield f"\n{name}: {progress.done} of {progress.planned} conversations in {generation.path}"
    by_type = ", ".join(f"{kind} {count}" for kind, count in counts.items())
    yield f"  {sum(counts.values())} samples: {by_type}"
    yield f"  model: {spent(generation.calls.account.spending)}"
    if progress.done and not progress.calls:
        yield "  No call was made to write them: they were stored earlier."
    dropped = losses(generation)
    yield f"  {repair_count(generation)} faults repaired, {len(dropped)} parts dropped"
    yield from (f"    {loss}" for loss in dropped[:_LISTED_LOSSES])
    if len(dropped) > _LISTED_LOSSES:
        yield f"    The rest are in {generation.card}."
    for (id, _), reason in sorted(progress.missing.items()):
        yield f"  {id} is missing: {reason}"
    yield from (f"Stopped: {reason}" for reason in generation.stopped)
