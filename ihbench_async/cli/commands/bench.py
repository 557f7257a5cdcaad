"""`ihbench bench`"""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from ihbench_async.cli.options import DatasetFlags, Exit, ModelFlags
from ihbench_async.errors import UsageError


def bench(
    *,
    config: Annotated[
        str | None, Option(help="The model to put under load. [default: the simulator]")
    ] = None,
    concurrency: Annotated[str, Option(help="The levels to try, with commas.")] = "1,8,32,128",
    rounds: Annotated[int, Option(min=1, help="Replies for each worker at each level.")] = 4,
    slo: Annotated[
        float | None, Option(min=0, help="Seconds that p95 latency may take, with no failure.")
    ] = None,
    slo_metric: Annotated[
        Literal["first_token", "completion"] | None,
        Option(help="[default: first_token, where the backend streams]"),
    ] = None,
    format: Annotated[Literal["table", "json"], Option(help="What to print.")] = "table",
    output_dir: Annotated[
        Path, Option(help="Gets bench.json, the plot bench.svg, and the replies.")
    ] = Path("runs/load"),
    data: DatasetFlags,
    models: ModelFlags,
) -> None:
    """Measure an endpoint's throughput and latency at several levels of concurrency.

    The dataset is the bundled sample, unless --dataset gives another. Every reply is paid for.
    """
    import anyio

    from ihbench_async.cli import bench_output
    from ihbench_async.cli.commands.demo import simulated_model
    from ihbench_async.cli.execution import INTERRUPTED, prepare_process, run_with_progress
    from ihbench_async.diagnostics.load_test import level_plan, measure_level

    if models.max_workers is not None:
        raise UsageError("--concurrency sets the workers; leave out --max-workers")
    levels, errors, measured = _levels(concurrency), prepare_process(), []
    dataset = data.load(default="sample")
    with ExitStack() as stack:
        simulated = config is None and not (models.backend or models.base_url)
        model = models.load(stack.enter_context(simulated_model()) if simulated else config)
        for level in levels:
            plan = level_plan(model, dataset, level, rounds, output_dir / "replies")
            measured.append(
                anyio.run(measure_level, plan, partial(run_with_progress, errors=errors))
            )
            if measured[-1].stopped:
                errors.print(f"Stopped: {measured[-1].stopped}", style="bold red", soft_wrap=True)
                break
    streams = any(level.first_token_s for level in measured)
    metric = slo_metric or ("first_token" if streams else "completion")
    result = bench_output.LoadTest(model.name, measured, slo, metric)
    bench_output.show(result, as_json=format == "json")
    figures, image = bench_output.save(result, output_dir)
    errors.print(f"Wrote {figures} and {image}", soft_wrap=True)
    if stopped := measured[-1].stopped:
        raise typer.Exit(Exit.INTERRUPTED if stopped == INTERRUPTED else Exit.INCOMPLETE)


def _levels(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise UsageError(f"--concurrency {text!r}: expected whole numbers above 0, such as 1,8,32")
    return sorted(set(map(int, parts)))
