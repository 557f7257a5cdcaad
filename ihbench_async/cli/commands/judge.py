"""`ihbench judge`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from ihbench_async.cli.options import DatasetFlags, JudgeFlags, RunFlags


def judge(
    *,
    responses: Annotated[Path, Option(help="A responses file: ours or the reference toolkit's.")],
    output: Annotated[Path, Option(help="The results file.")],
    options: RunFlags,
    data: DatasetFlags,
    judging: JudgeFlags,
) -> None:
    """Judge stored replies and print the scores."""
    from ihbench_async.cli.execution import execute
    from ihbench_async.planning.plan import Job, Plan
    from ihbench_async.planning.preflight import load_inputs

    dataset, _, config = load_inputs(
        data.load,
        (),
        judging.load,
        needs_keys=not options.dry_run,
        rq_only=judging.rq_only,
        selection=options.selection,
    )
    plan = Plan(
        jobs=(Job(name=output.stem, responses=responses, results=output),),
        judge=config,
        dataset=dataset,
        **judging.for_plan(),
        **options.for_plan(),
    )
    execute(plan, options)
