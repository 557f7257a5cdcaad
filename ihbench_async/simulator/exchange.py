"""What the HTTP routes have in common."""

import itertools
import json
from collections.abc import Mapping

import orjson
from aiohttp import web

from .answers import Answer
from .faults import Fault
from .provider import Provider
from .refusals import Json, parse_object

_serial = itertools.count(1)


def new_id(prefix: str) -> str:
    return f"{prefix}_sim{next(_serial):012d}"


def bearer(request: web.Request) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


async def read_json(provider: Provider, request: web.Request) -> Json:
    # request.read() would keep the body, audio and all, for as long as the reply takes.
    raw = await request.content.read()
    provider.call_log.counters.bytes_received += len(raw)
    return parse_object(raw)


def encode(message: object) -> bytes:
    try:
        return orjson.dumps(message)
    except orjson.JSONEncodeError:  # it won't write half of a surrogate pair
        return json.dumps(message).encode()


def respond(
    body: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> web.Response:
    return web.Response(
        body=encode(body), status=status, headers=headers, content_type="application/json"
    )


async def generate(provider: Provider, request: web.Request, answer: Answer) -> None:
    """Take as long as the answer should, and cut the connection if its fault says so."""
    with provider.generating(answer) as timetable:
        if answer.fault is not Fault.DROP_UPLOAD:
            await timetable.reach(1)
    if answer.fault in (Fault.DROP_UPLOAD, Fault.DROP_REPLY) and request.transport:
        request.transport.abort()
