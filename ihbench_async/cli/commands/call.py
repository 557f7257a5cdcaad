"""`ihbench call`"""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from ihbench_async.cli.options import (
    DatasetFlags,
    ModelFlags,
    RunFlags,
    ShardFlag,
    VoiceActivityModel,
)


def call(
    *,
    config: Annotated[
        list[str] | None,
        Option(help="The agent: a YAML file, or a shipped config's name. Repeat for several."),
    ] = None,
    output_dir: Annotated[Path, Option(help="Gets calls/NAME.jsonl and the recordings.")],
    epochs: Annotated[int, Option(min=1, help="Cut-ins for each sample.")] = 1,
    shard: ShardFlag = None,
    no_judge: Annotated[
        bool, Option("--no-judge", help="Only time the cut-ins. This is the default.")
    ] = False,
    voice_activity_model: VoiceActivityModel = None,
    options: RunFlags,
    data: DatasetFlags,
    models: ModelFlags,
) -> None:
    """Phone an agent, cut into its speech, and time what it does.

    The same command resumes a run that was stopped.
    """
    from ihbench_async.cli.live import execute_calls
    from ihbench_async.planning.live import live_job, load_live_inputs
    from ihbench_async.planning.plan import Plan, chosen_shard

    if share := chosen_shard(shard, os.environ):
        output_dir = share.folder(output_dir)
    sources: list[str | None] = [*config] if config else [None]
    dataset, configs = load_live_inputs(data.load, [partial(models.load_live, s) for s in sources])
    plan = Plan(
        jobs=tuple(live_job(each, output_dir) for each in configs),
        dataset=dataset,
        epochs=epochs,
        shard=share,
        voice_activity_model=voice_activity_model,
        **options.for_plan(live=True),
    )
    execute_calls(plan, options)
