"""The process's allocator and garbage collector, set so that neither holds up a stream."""

from __future__ import annotations

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# Collecting old objects stops every stream for up to half a second, so it must be rare.
_RARE_OLD_COLLECTIONS = (700, 2000, 1)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


@contextmanager
def tuned_for_streaming(*, paced: bool) -> Iterator[None]:
    gc.freeze()  # or every full collection would walk the imported SDKs
    if paced:
        gc.set_threshold(*_RARE_OLD_COLLECTIONS)
    glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
    if glibc:
        # Left alone, it gets fresh pages for each clip's frame, and their faults take milliseconds.
        glibc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        glibc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
    yield
    if glibc:
        glibc.malloc_trim(0)  # the rows that are read next can't use what the audio took
