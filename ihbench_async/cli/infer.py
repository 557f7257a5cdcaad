"""`ihbench infer`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from ihbench_async.cli.options import Config, DatasetFlags, Epochs, ModelFlags, RunFlags


def infer(
    *,
    config: Config = None,
    output: Annotated[Path, Option(help="The responses file.")],
    epochs: Epochs = 1,
    options: RunFlags,
    data: DatasetFlags,
    models: ModelFlags,
) -> None:
    """Get replies without judging them."""
    from ihbench_async.cli.execution import execute
    from ihbench_async.engine.plan import Job, Plan

    model = models.load(config, options.protocol)
    job = Job(name=model.name, model=model, responses=output)
    execute(Plan(jobs=(job,), dataset=data.load(), epochs=epochs, **options.for_plan()), options)
