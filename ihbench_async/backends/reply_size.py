"""Keeps a server that never stops talking from filling the memory."""

from __future__ import annotations

from typing import Any

from ihbench_async.errors import Rejected
from ihbench_async.files.sizes import LARGEST_REPLY_BYTES


def too_large() -> Rejected:
    return Rejected(f"the server sent more than the limit of {LARGEST_REPLY_BYTES // 2**20} MiB")


async def read_within_limit(response: Any) -> None:
    """A response hook for httpx and httpx2, neither of which has a limit of its own."""
    pieces, size = [], 0
    async for piece in response.aiter_bytes():
        if (size := size + len(piece)) > LARGEST_REPLY_BYTES:
            raise too_large()
        pieces.append(piece)
    response._content = b"".join(pieces)  # where its own `aread` keeps it
