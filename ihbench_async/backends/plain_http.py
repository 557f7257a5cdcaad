"""HTTP without a vendor's SDK, for servers of the user's own."""

from __future__ import annotations

from typing import Any

import httpx

from ihbench_async.backends.openai_auth import auth_headers
from ihbench_async.backends.reply_size import read_within_limit
from ihbench_async.config.settings import EndpointConfig, is_loopback
from ihbench_async.errors import Transient, Unreachable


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
