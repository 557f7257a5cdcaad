"""`ihbench run`"""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from ihbench_async.cli.options import (
    DatasetFlags,
    Epochs,
    JudgeFlags,
    ModelFlags,
    RunFlags,
    ShardFlag,
)


def run(
    *,
    config: Annotated[
        list[str] | None,
        Option(help="The model: a YAML file, or a shipped config's name. Repeat for a sweep."),
    ] = None,
    output_dir: Annotated[Path, Option(help="Gets responses/NAME.jsonl and results/NAME.jsonl.")],
    epochs: Epochs = 1,
    shard: ShardFlag = None,
    options: RunFlags,
    data: DatasetFlags,
    models: ModelFlags,
    judging: JudgeFlags,
) -> None:
    """Get replies, judge them as they arrive, and print the scores.

    The same command resumes a run that was stopped.
    """
    from ihbench_async.cli.execution import execute
    from ihbench_async.planning.plan import Plan, chosen_shard, job_in_folder
    from ihbench_async.planning.preflight import load_inputs

    if share := chosen_shard(shard, os.environ):
        output_dir = share.folder(output_dir)
    sources: list[str | None] = [*config] if config else [None]
    loaders = [partial(models.load, each, options.protocol) for each in sources]
    dataset, configs, judge = load_inputs(
        data.load,
        loaders,
        judging.load,
        needs_keys=not options.dry_run,
        rq_only=judging.rq_only,
        selection=options.selection,
        text_only=models.text_only,
    )
    plan = Plan(
        jobs=tuple(job_in_folder(model, output_dir) for model in configs),
        judge=judge,
        dataset=dataset,
        epochs=epochs,
        shard=share,
        **judging.for_plan(),
        **options.for_plan(),
    )
    execute(plan, options, report=output_dir / "report.html")
