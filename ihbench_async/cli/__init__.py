"""The `ihbench` command. This module imports nothing, so that Ctrl-C is caught from the start."""

_INTERRUPTED = 130
# Imports and stored rows are kept, so looking for garbage among them is wasted.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    try:
        import gc

        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        from ihbench_async.cli.app import run_command

        run_command()
    except BaseException as error:
        if _was_interrupted(error):
            raise SystemExit(_INTERRUPTED) from None
        raise


def _was_interrupted(error: BaseException | None) -> bool:
    """A library that is being imported may wrap the interruption in an error of its own."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(_was_interrupted, error.exceptions))
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _was_interrupted(error.__context__)
    )
