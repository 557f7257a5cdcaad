"""The process's limits, allocator and garbage collector, set so that none holds up a stream."""

from __future__ import annotations

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Collecting old objects stops every stream for up to half a second, so it must be rare.
_RARE_OLD_COLLECTIONS = (700, 2000, 1)
_USUAL_COLLECTIONS = (700, 10, 10)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_OPEN_FILES = 10_240


def allow_many_files() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # the usual 1,024 or 256 is too few for many sockets
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


@contextmanager
def tuned_for_streaming(*, paced: bool) -> Iterator[None]:
    gc.freeze()  # or every full collection would walk the imported SDKs
    before = gc.get_threshold()
    gc.set_threshold(*_RARE_OLD_COLLECTIONS if paced else _USUAL_COLLECTIONS)
    glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
    if glibc:
        # Left alone, it gets fresh pages for each clip's frame, and their faults take milliseconds.
        glibc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        glibc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
    yield
    gc.set_threshold(*before)
    if glibc:
        glibc.malloc_trim(0)  # the rows that are read next can't use what the audio took
