"""`ihbench import`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ihbench_async.cli.options import JudgeChoice, NoJudge, TranscriberFlag, VoiceActivityModel


def import_calls(
    calls: Annotated[
        list[Path],
        Argument(help="Two-channel recordings in WAV, FLAC, Ogg or MP3, or folders of them."),
    ],
    *,
    output_dir: Annotated[Path, Option(help="Gets calls/imported.jsonl and the recordings.")],
    caller_channel: Annotated[
        Literal["left", "right"], Option(case_sensitive=False, help="Where the caller's voice is.")
    ] = "left",
    voice_activity_model: VoiceActivityModel = None,
    transcriber: TranscriberFlag = None,
    no_judge: NoJudge = False,
    system_prompt: Annotated[
        str | None,
        Option(help="The agent's prompt, or a file with it. A replay dataset is then written."),
    ] = None,
    trace: Annotated[
        bool, Option("--trace", help="Keep what is sent and received, for `ihbench show`.")
    ] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start again. The old files are kept as .bak files.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count the cut-ins and estimate the cost. Stores nothing.")
    ] = False,
    max_cost: Annotated[
        float | None, Option(min=0, help="Stop at this many dollars, earlier starts included.")
    ] = None,
    allow_missing: Annotated[
        int, Option(min=0, help="Exit 0 with up to N cut-ins that could not be judged.")
    ] = 0,
    judging: JudgeChoice,
) -> None:
    """Find the cut-ins in recorded calls, and time what the agent did.

    With --transcriber and --judge-config, each gets a type and its recovery is judged. The same
    command resumes, and more calls can be added to the same folder.
    """
    from ihbench_async.audio.two_channels import SIDES
    from ihbench_async.cli.importing import execute_import, review_plan, system_prompt_of
    from ihbench_async.cli.options import RunFlags

    prompt = None if system_prompt is None else system_prompt_of(system_prompt)
    execute_import(
        calls,
        output_dir,
        caller_channel=SIDES.index(caller_channel),
        voice_activity=voice_activity_model,
        plan=review_plan(transcriber, judging, no_judge, prompt, overwrite=overwrite),
        system_prompt=prompt,
        options=RunFlags(
            trace=trace,
            overwrite=overwrite,
            dry_run=dry_run,
            max_cost=max_cost,
            allow_missing=allow_missing,
        ),
    )
