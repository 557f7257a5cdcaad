"""The server: its routes, its lifetime, and the handle that tests hold on it."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from .azure import AzureChat, AzureSpeech
from .call_log import Call, Counters
from .chat import Chat, VllmChat
from .duplex.gemini import DuplexLive
from .duplex.pcm import PcmSession
from .duplex.realtime import DuplexAzure, DuplexRealtime, DuplexXai
from .duplex.twilio import TwilioSession, VoiceWebhook
from .exchange import respond
from .faults import Fault, Injection
from .gemini.generate import GeminiChat, GenerateContent
from .live_calls import LiveCall
from .provider import Provider
from .realtime.dialects import HiggsSession
from .refusals import Json
from .settings import Settings
from .sockets import Session
from .speech import Speech, Transcription
from .streams import StreamedTurn

HOST = "127.0.0.1"
MARK_HEADER = "x-ihbench-simulated"

Route = Callable[[Provider, web.Request], Session | Chat | GenerateContent | VoiceWebhook]

_VERSION = "{version:v1|v1alpha|v1beta}"
_LIVE_PATH = f"/ws/google.ai.generativelanguage.{_VERSION}.GenerativeService.BidiGenerateContent"
_ROUTES: list[tuple[str, str, Route]] = [
    ("GET", "/v1/realtime", DuplexRealtime),
    ("GET", "/openai/v1/realtime", DuplexAzure),
    ("GET", "/higgs/v1/realtime", HiggsSession),
    ("GET", "/xai/v1/realtime", DuplexXai),
    ("GET", _LIVE_PATH, DuplexLive),
    ("GET", "/twilio/{agent}", TwilioSession),
    ("POST", "/twilio/{agent}/voice", VoiceWebhook),
    ("GET", "/pcm/{agent}", PcmSession),
    ("POST", "/v1/chat/completions", Chat),
    ("POST", "/chat/completions", Chat),
    ("POST", "/v1/audio/speech", Speech),
    ("POST", "/v1/audio/transcriptions", Transcription),
    ("POST", "/openai/deployments/{deployment}/chat/completions", AzureChat),
    ("POST", "/openai/deployments/{deployment}/audio/speech", AzureSpeech),
    ("POST", "/vllm/v1/chat/completions", VllmChat),
    ("POST", "/v1beta/openai/chat/completions", GeminiChat),
    ("POST", f"/{_VERSION}/models/{{model}}:generateContent", GenerateContent),
]


class Simulator:
    """A running simulator, seen from the server's side."""

    def __init__(self, provider: Provider, url: str) -> None:
        self._provider = provider
        self.url = url
        self.base_url = f"{url}/v1"

    @property
    def calls(self) -> list[Call]:
        return self._provider.call_log.calls

    @property
    def live_calls(self) -> list[LiveCall]:
        """Each call to a duplex agent."""
        return self._provider.call_log.live_calls

    @property
    def streams(self) -> list[StreamedTurn]:
        return self._provider.call_log.streams

    @property
    def refusals(self) -> list[str]:
        """Why each refusal was made, including those of malformed requests."""
        return self._provider.call_log.refusals

    @property
    def counters(self) -> Counters:
        return self._provider.call_log.counters

    def stats(self) -> Json:
        return self._provider.call_log.stats()

    def reset(self) -> None:
        """Clear the record and the counters, but not quotas or scripted faults."""
        self._provider.call_log.reset()

    def inject(
        self,
        fault: Fault,
        *,
        times: int | None = 1,
        after: int = 0,
        kind: str | None = None,
        model: str | None = None,
        wait_s: float | None = None,
        when: Callable[[Call], bool] | None = None,
    ) -> Injection:
        """Let `after` chances for a fault go by, then take `times` of them (None: all).

        `kind` (judge, or a kind of `Call`), `model` and `when` narrow what counts as a chance.
        """
        injection = Injection(Fault(fault), times, after, kind, model, wait_s, when)
        self._provider.faults.scripted.append(injection)
        return injection

    def heal(self) -> None:
        """Withdraw every scripted fault."""
        self._provider.faults.scripted.clear()


@asynccontextmanager
async def serve(
    settings: Settings | None = None, *, port: int = 0, ssl_context: ssl.SSLContext | None = None
) -> AsyncIterator[Simulator]:
    """Listen on the loopback interface for the length of the block. Port 0 picks a free one."""
    provider = Provider(settings or Settings())
    runner = web.AppRunner(
        _application(provider), access_log=None, handler_cancellation=True, shutdown_timeout=1.0
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, HOST, port, ssl_context=ssl_context, backlog=4096).start()
        scheme = "https" if ssl_context else "http"
        yield Simulator(provider, f"{scheme}://{HOST}:{runner.addresses[0][1]}")
    finally:
        with anyio.CancelScope(shield=True):
            await _stop(runner)


async def _stop(runner: web.AppRunner) -> None:
    for site in runner.sites:
        await site.stop()
    # A graceful stop would wait for open sessions and for hung requests.
    for connection in runner.server.connections if runner.server else ():
        if connection.transport:
            connection.transport.abort()
    await runner.cleanup()


def _application(provider: Provider) -> web.Application:
    def handler(route: Route) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            return await route(provider, request).serve()

        return handle

    async def stats(request: web.Request) -> web.Response:
        return respond(provider.call_log.stats())

    async def reset(request: web.Request) -> web.Response:
        provider.call_log.reset()
        return respond(provider.call_log.stats())

    app = web.Application()
    app.on_response_prepare.append(_mark_as_simulated)
    app.router.add_get("/simulator/stats", stats)
    app.router.add_post("/simulator/reset", reset)
    for method, path, route in _ROUTES:
        app.router.add_route(method, path, handler(route))
    return app


async def _mark_as_simulated(request: web.Request, response: web.StreamResponse) -> None:
    response.headers[MARK_HEADER] = "1"
