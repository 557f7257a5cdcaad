"""Models that run in this process. torch and transformers are imported only to load one."""

from importlib.util import find_spec

from ihbench_async.errors import MissingExtra


def require_local_extra() -> None:
    if not all(map(find_spec, ("torch", "transformers", "accelerate"))):
        raise MissingExtra("local")
