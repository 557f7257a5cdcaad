"""A whole run on a virtual clock, with the model and the judge in the process."""

from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
import pytest

from ihbench_async import Reply, load_dataset
from ihbench_async.backends.own_agent import own_agent_config
from ihbench_async.cli.progress import plain_line
from ihbench_async.config.loading import load_judge_config
from ihbench_async.config.settings import ModelConfig
from ihbench_async.engine import pipeline
from ihbench_async.planning.plan import Plan, job_in_folder
from tests.support import sound_verdict, write_dataset
from tests.virtual_time import run_virtual


async def quick_agent(request):
    await anyio.sleep(1)
    return "Very well."


async def quick_judge(question):
    await anyio.sleep(1)
    return Reply(sound_verdict(question))


@dataclass
class Ran:
    outcome: object
    seconds: float
    progress_lines: list


def run(agent=quick_agent, judge=quick_judge, *, shape=(12, 4), model=(), judging=(), **options):
    """`shape` is the conversations, and the samples in each."""
    if not Path("virtual").exists():
        write_dataset(
            Path("virtual"), {f"c{n}": ["normal"] * shape[1] for n in range(shape[0])}, 0.01
        )
    config = own_agent_config(agent, {"model": "m", "text_only": True, **dict(model)}, ModelConfig)
    plan = Plan(
        dataset=load_dataset("virtual"),
        jobs=(job_in_folder(config, Path("out")),),
        judge=load_judge_config({"api_key": "none", **dict(judging)}),
        **options,
    )

    class Judge:
        url, toy, ask = "http://judge", False, staticmethod(judge)

    @asynccontextmanager
    async def open_judge(config, steps):
        yield Judge()

    async def watch(opened, lines):
        while True:
            lines.append(plain_line(opened.progress[0].statistics(), anyio.current_time()))
            await anyio.sleep(5)

    async def main():
        lines = []
        async with pipeline.open_pipeline(plan) as opened, anyio.create_task_group() as tasks:
            tasks.start_soon(watch, opened, lines)
            await opened.run()
            tasks.cancel_scope.cancel()
        return Ran(opened.outcomes()[0], opened.wall_s, lines)

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(pipeline, "open_judge", open_judge)
        patched.setattr("ihbench_async.store.run_file._SYNC_EVERY_S", 3600)
        return run_virtual(main)
