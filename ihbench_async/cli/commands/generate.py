"""`ihbench generate`"""

from pathlib import Path
from typing import Annotated

from typer import Option


def generate(
    *,
    workflow: Annotated[
        str, Option(help="A system prompt (.txt), or YAML with stages or with domains.")
    ],
    config: Annotated[str, Option(help="The text model that writes: a model's or judge's config.")],
    output_dir: Annotated[Path, Option(help="The dataset's folder. The same command resumes.")],
    conversations: Annotated[int, Option(min=1, max=100_000, help="How many to make.")] = 10,
    tts: Annotated[
        str, Option(help="espeak-ng, piper, none, openai, or a speech endpoint's URL or config.")
    ] = "espeak-ng",
    voice: Annotated[
        list[str] | None, Option(help="Repeat it for several. For piper, an .onnx file.")
    ] = None,
    transcriber: Annotated[
        str | None, Option(help="Checks each clip: a Whisper's name, or a YAML file.")
    ] = None,
    baseline_config: Annotated[
        str | None, Option(help="Gives the baseline replies. [default: the writing model]")
    ] = None,
    mix: Annotated[
        str | None, Option(help="Weights, as in filler=2,pushback=1. [default: the paper's]")
    ] = None,
    min_turns: Annotated[int, Option(min=1, help="The caller's turns in a short call.")] = 7,
    max_turns: Annotated[int, Option(min=1, max=100, help="And in a long one.")] = 20,
    seed: Annotated[int, Option(help="Decides each call's length.")] = 0,
    parquet: Annotated[
        bool, Option("--parquet", help="Also write the hub's layout, in parquet/.")
    ] = False,
    max_cost: Annotated[
        float | None, Option(min=0, help="Stop at this many dollars. Speech is not counted.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start again. The old files are kept as .bak files.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate requests, tokens and cost. Makes no call.")
    ] = False,
) -> None:
    """Make an interruption benchmark from your own workflow."""
    from ihbench_async.authoring.mix import parse_mix
    from ihbench_async.authoring.plan import GenerationPlan, load_writing_config
    from ihbench_async.authoring.workflow import read_workflow
    from ihbench_async.cli.generation import execute_generation, print_generation_forecast
    from ihbench_async.config.loading import load_model_config, load_transcriber
    from ihbench_async.speech.synthesis import synthesiser_for

    (print_generation_forecast if dry_run else execute_generation)(
        GenerationPlan(
            workflow=read_workflow(workflow),
            model=load_writing_config(config),
            baseline=load_model_config(baseline_config) if baseline_config else None,
            synthesiser=synthesiser_for(tts, voice or (), needs_key=not dry_run),
            transcriber=load_transcriber(transcriber) if transcriber else None,
            folder=output_dir,
            conversations=conversations,
            mix=parse_mix(mix),
            turns=(min_turns, max_turns),
            seed=seed,
            parquet=parquet,
            overwrite=overwrite,
            max_cost=max_cost,
        )
    )
