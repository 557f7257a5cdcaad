import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from ihbench_async.authoring.card import publish
from ihbench_async.authoring.generation import Generation
from ihbench_async.authoring.mix import parse_mix
from ihbench_async.authoring.plan import GenerationPlan, load_writing_config
from ihbench_async.authoring.workflow import read_workflow
from ihbench_async.simulator import Settings, serve
from tests.support import model_config


@pytest.fixture
def edits():
    """Functions that change the simulated author's answers, by step."""
    return {}


@pytest.fixture
async def sim(edits):
    def editor(call, answer):
        return edits[call.kind](call, answer) if call.kind in edits else answer

    async with serve(Settings(editor=editor)) as simulator:
        yield simulator


@pytest.fixture
def generate(sim, quick_retries):
    async def generate(workflow="broadband-move", backend="openai", model=None, mix=None, **given):
        Path("g.yaml").write_text(json.dumps(model_config(sim, backend, **(model or {}))))
        unset = dict.fromkeys(("baseline", "synthesiser", "transcriber", "max_cost"))
        usual = {"conversations": 1, "turns": (3, 3), "seed": 0, "folder": Path("made")}
        plan = GenerationPlan(
            workflow=read_workflow(workflow),
            model=load_writing_config("g.yaml"),
            mix=parse_mix(mix),
            **unset | usual | {"parquet": False, "overwrite": False} | given,
        )
        with ExitStack() as files:
            generation, baseline = Generation(plan, files), None
            await generation.write_conversations()
            if generation.rows and not generation.stopped:
                async with generation.open_baseline() as pipeline:
                    await pipeline.run()
                    [baseline] = pipeline.outcomes()
            publish(generation, baseline)
        return generation

    return generate
