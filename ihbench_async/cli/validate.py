"""`ihbench validate`"""

from typer import echo

from ihbench_async.cli.options import DatasetFlags, TextOnly


def validate(*, data: DatasetFlags, text_only: TextOnly = False) -> None:
    """Check a dataset, its baseline replies and its audio, as a run would."""
    from ihbench_async.audio.decode import inspect_clips
    from ihbench_async.dataset.model import check_baselines, clip_paths
    from ihbench_async.errors import DataError, UsageError

    dataset = data.load()
    faults: list[str] = []
    clips = {}
    try:
        check_baselines(dataset, [(sample, 0) for sample in dataset.samples])
    except DataError as error:
        faults += error.faults
    try:
        clips = {} if text_only else inspect_clips(clip_paths(dataset))
    except UsageError as error:
        faults += error.faults if isinstance(error, DataError) else [str(error)]
    if faults:
        raise DataError(faults)
    minutes = sum(clip.seconds for clip in clips.values()) / 60
    audio = "audio not checked" if text_only else f"{len(clips)} clips ({minutes:.1f} minutes)"
    counts = f"{len(dataset.conversations)} conversations, {len(dataset.samples)} samples, {audio}"
    echo(f"{dataset.source}: no faults. {counts}.")
