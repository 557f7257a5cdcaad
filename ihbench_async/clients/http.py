"""HTTP: how a key is presented, how large an answer may be, and what a lost connection means."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

import httpx

from ihbench_async.config.settings import EndpointConfig, is_loopback
from ihbench_async.errors import Rejected, Transient, Unreachable
from ihbench_async.files.sizes import LARGEST_REPLY_BYTES

OPENAI_URL = "https://api.openai.com/v1"


def auth_headers(config: EndpointConfig, base_url: str) -> dict[str, str]:
    on_azure = (urlsplit(base_url).hostname or "").endswith(".azure.com")
    if config.auth == "api_key" or (config.auth is None and on_azure):
        return {"api-key": config.key}
    return {"Authorization": f"Bearer {config.key or 'EMPTY'}"}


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


def http_client(config: EndpointConfig, *urls: str) -> httpx.AsyncClient:
    """Deadlines and the number of calls in flight are the engine's, not the client's."""
    return httpx.AsyncClient(
        headers=auth_headers(config, urls[0]),
        timeout=None,
        event_hooks={"response": [read_within_limit]},
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
        trust_env=not all(map(is_loopback, urls)),  # or proxy variables would apply to loopback
    )


async def post(client: httpx.AsyncClient, url: str, **request: Any) -> httpx.Response:
    try:
        return await client.post(url, **request)
    except httpx.HTTPError as error:
        kind = Unreachable if isinstance(error, httpx.ConnectError) else Transient
        raise kind(f"no answer from {url}: {str(error) or type(error).__name__}") from error
