"""Passes a bot's own LLM calls through, and reads in them what the bot believes that it said.

Nothing ties a request to a call but its time, so there must be one call at a time. Headers are
passed on and never kept, and of a request only the cut turn's words are stored.
"""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import anyio
import yarl
from aiohttp import web

from ihbench_async.clients.http import proxy_for, tls_context
from ihbench_async.config.live import TapSettings
from ihbench_async.errors import UsageError
from ihbench_async.files.sizes import LARGEST_REPLY_BYTES
from ihbench_async.files.text import parse_json, whole_characters

_CHAT = "/chat/completions"
_KEPT_REQUESTS = 200
_CONNECT_TIMEOUT_S = 30
_OF_ONE_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "host"}
_OF_ONE_HOP |= {"proxy-authorization", "proxy-authenticate", "expect"}


class Said(NamedTuple):
    role: str
    text: str


class ChatRequest(NamedTuple):
    at: float
    messages: list[Said]


class Tap:
    def __init__(self, upstream: str, client: aiohttp.ClientSession) -> None:
        self.requests_seen = 0
        self._upstream = urlsplit(upstream)
        self._proxy = proxy_for(upstream)
        self._client = client
        self._requests: deque[ChatRequest] = deque(maxlen=_KEPT_REQUESTS)

    def begin_call(self) -> None:
        self._requests.clear()

    def record_of(self, turn_at: float, cut_at: float, reply_at: float) -> str | None:
        """The cut turn, as the request behind the reply has it. None if there was no request."""
        before = _main([each for each in self._requests if each.at <= turn_at])
        after = _main([each for each in self._requests if cut_at < each.at <= reply_at])
        return None if after is None else turn_added(before or [], after)

    async def pass_on(self, request: web.Request) -> web.StreamResponse:
        body, response = await request.read(), web.StreamResponse()
        if request.path.rstrip("/").endswith(_CHAT):
            self._note(body)
        try:
            async with self._client.request(
                request.method,
                self._address(request),
                data=body or None,
                headers=_end_to_end(request.headers, "content-length", "content-encoding"),
                allow_redirects=False,
                proxy=self._proxy,
            ) as answer:
                response.set_status(answer.status, answer.reason)
                response.headers.extend(_end_to_end(answer.headers))
                await response.prepare(request)
                async for piece in answer.content.iter_any():
                    await response.write(piece)
        except (aiohttp.ClientError, OSError) as error:
            if not response.prepared:
                said = f"ihbench's tap can't reach its upstream ({type(error).__name__})"
                return web.json_response({"error": {"message": said}}, status=502)
            if request.transport:
                request.transport.abort()  # or half an answer would pass for a whole one
        return response

    def _address(self, request: web.Request) -> yarl.URL:
        """The bot's base URL may end in the upstream's own path, in /v1, or in neither."""
        upstream, path = self._upstream, request.rel_url.raw_path
        root = upstream.path.rstrip("/").removesuffix(_CHAT)
        if root and not path.startswith(f"{root}/"):
            path = root + (path[3:] if path.startswith("/v1/") else path)
        query = request.rel_url.raw_query_string or upstream.query
        return yarl.URL(upstream._replace(path=path, query=query).geturl(), encoded=True)

    def _note(self, body: bytes) -> None:
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # it is still passed on
            messages = [
                Said(m["role"], _text(m.get("content"))) for m in parse_json(body)["messages"]
            ]
            said = [each for each in messages if each.role in ("user", "assistant")]
            self._requests.append(ChatRequest(anyio.current_time(), said))
            self.requests_seen += 1


def _main(requests: Sequence[ChatRequest]) -> list[Said] | None:
    """The latest with a history. A bot may also ask its LLM small things on the side."""
    with_history = [each for each in requests if len(each.messages) > 1]
    return (with_history or requests)[-1].messages if requests else None


def turn_added(before: list[Said], after: list[Said]) -> str | None:
    """What the bot put into its history as its answer to `before`. It may be nothing.

    None if `after` is not that history at all.
    """
    while before and before[-1].role == "assistant":  # the turn's own words before a tool call
        before = before[:-1]
    start = len(before)
    if after[:start] != before:  # it has dropped old turns, or amended the caller's last
        blocks = SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
        last = max(blocks[:-1], key=lambda block: block.size, default=None)
        if last is None and len(before) > 1:
            return None
        start += last.b - last.a if last else 0
    added = takewhile(lambda each: each.role == "assistant", after[max(start, 0) :])
    return whole_characters(" ".join(each.text for each in added).strip())


def _text(content: Any) -> str:
    if isinstance(content, list):
        return " ".join(str(part.get("text") or "") for part in content)
    return str(content or "")


def _end_to_end(headers: Mapping[str, str], *others: str) -> list[tuple[str, str]]:
    return [each for each in headers.items() if each[0].lower() not in {*_OF_ONE_HOP, *others}]


@asynccontextmanager
async def open_tap(settings: TapSettings) -> AsyncIterator[Tap]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls_context()),
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        auto_decompress=False,
    ) as client:
        tap = Tap(settings.upstream, client)
        app = web.Application(client_max_size=LARGEST_REPLY_BYTES)
        app.router.add_route("*", "/{path:.*}", tap.pass_on)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, settings.host, settings.port).start()
            except OSError as error:
                place = f"{settings.host}:{settings.port}"
                raise UsageError(f"the tap can't listen on {place}: {error.strerror}") from error
            yield tap
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()
