"""`ihbench run`"""

import os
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
    from ihbench_async.engine.plan import Plan, job_in_folder
    from ihbench_async.engine.shards import chosen_shard

    if share := chosen_shard(shard, os.environ):
        output_dir = share.folder(output_dir)
    sources: list[str | None] = [*config] if config else [None]
    jobs = tuple(job_in_folder(models.load(each, options.protocol), output_dir) for each in sources)
    plan = Plan(
        jobs=jobs,
        judge=judging.load(),
        judge_prompts=judging.judge_prompts,
        both_orders=judging.both_orders,
        dataset=data.load(),
        epochs=epochs,
        shard=share,
        **options.for_plan(),
    )
    execute(plan, options, report=output_dir / "report.html")
