"""Gemini over HTTP: generateContent, and its OpenAI-compatible chat route."""

from dataclasses import replace

from aiohttp import web

from ..answers import Answer, Ending, Output
from ..call_log import Call, Protocol
from ..chat import Chat
from ..context import Context
from ..exchange import generate, new_id, read_json, respond
from ..faults import Fault
from ..provider import Provider
from ..refusals import Json, Refusal, expect, fields, invalid
from ..tasks import task_for
from . import functions, signatures, wire

MAX_REQUEST_BYTES = 100 * 10**6
_FIELDS = {
    "contents",
    "systemInstruction",
    "generationConfig",
    "safetySettings",
    "tools",
    "toolConfig",
    "cachedContent",
    "serviceTier",
}
_FINISH_REASONS = {
    Ending.TOKEN_LIMIT: "MAX_TOKENS",
    Ending.FILTERED: "SAFETY",
    Ending.BROKEN: "OTHER",
}


class GenerateContent:
    def __init__(self, provider: Provider, request: web.Request) -> None:
        self._provider = provider
        self._request = request

    async def serve(self) -> web.Response:
        try:
            answer = self._provider.answer(*await self._read())
        except Refusal as refusal:
            error = wire.error(self._provider.note(refusal))
            return respond({"error": error}, error["code"])
        await generate(self._provider, self._request, answer)
        if answer.ending is Ending.BROKEN and answer.fault is not Fault.BROKEN_OFF:
            return respond({"error": wire.INTERNAL_ERROR}, 500)
        return respond(_result(answer, self._provider.answers_as(answer.call.model)))

    async def _read(self) -> tuple[Call, Output]:
        body = await read_json(self._provider, self._request)
        model = self._request.match_info["model"]
        self._provider.check_key(wire.api_key(self._request))
        self._provider.check_model(model)
        if self._request.content.total_bytes > MAX_REQUEST_BYTES:
            raise invalid(f"The request's size exceeds the limit of {MAX_REQUEST_BYTES} bytes.")
        return _parse(fields(wire.camel_cased(body), _FIELDS, ""), model)


class GeminiChat(Chat):
    """OpenAI's requests and replies, with Gemini's errors in a list of one."""

    protocol = Protocol.GEMINI

    def check_history(self, call: Call) -> None:
        signatures.check(call)

    def completion(self, answer: Answer) -> Json:
        completion = super().completion(answer)
        if answer.tool_calls and signatures.signs(self.model):
            google = {"thought_signature": signatures.signature(answer.tool_calls[0])}
            completion["choices"][0]["message"]["tool_calls"][0]["extra_content"] = {
                "google": google
            }
        return completion

    def limit_headers(self) -> dict[str, str]:
        return {}

    def refusal(self, refusal: Refusal) -> web.Response:
        error = wire.error(refusal)
        return respond([{"error": error}], error["code"])

    def server_error(self) -> web.Response:
        return respond([{"error": wire.INTERNAL_ERROR}], 500)


def _parse(body: Json, model: str) -> tuple[Call, Output]:
    if not (contents := expect(body.get("contents"), list, "contents")):
        raise invalid("'contents' must not be empty.")
    read = [wire.read_content(entry, f"contents[{n}]") for n, entry in enumerate(contents)]
    turns, tools = functions.history(read), functions.read_tools(body.get("tools", []))
    config = body.get("generationConfig", {})
    output = wire.read_generation(config, model, spoken=False)
    output = replace(output, max_tool_calls=functions.most_calls(body.get("toolConfig", {}), tools))
    schema = config.get("responseJsonSchema") or config.get("responseSchema")
    if schema and config.get("responseMimeType") != "application/json":
        raise invalid("A response schema needs the responseMimeType application/json.")
    context = Context(wire.read_instructions(body.get("systemInstruction")), turns, tools)
    kind, schema = task_for(schema or None, context)
    call = Call(
        protocol=Protocol.GEMINI,
        model=model,
        kind=kind,
        context=context,
        settings=config,
        schema=schema,
    )
    signatures.check(call)
    return call, output


def _result(answer: Answer, model: str) -> Json:
    result = {
        "usageMetadata": wire.usage([answer], "candidates"),
        "modelVersion": model,
        "responseId": new_id("response"),
    }
    if answer.ending is Ending.BLOCKED:
        return {**result, "promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
    content: Json = {"role": "model"}
    if answer.text:
        thinks_aloud = answer.thinking_tokens and wire.shows_thoughts(answer.call.settings)
        content["parts"] = [*([wire.THOUGHT] if thinks_aloud else []), {"text": answer.text}]
    if answer.tool_calls:
        content["parts"] = [*content.get("parts", []), *_call_parts(answer)]
    reason = _FINISH_REASONS.get(answer.ending, "STOP")
    return {**result, "candidates": [{"content": content, "finishReason": reason, "index": 0}]}


def _call_parts(answer: Answer) -> list[Json]:
    """Older models give a call neither an id nor a signature."""
    signs = signatures.signs(answer.call.model)
    parts: list[Json] = [
        {
            "functionCall": {"name": call.name, "args": call.arguments}
            | ({"id": call.id} if signs else {})
        }
        for call in answer.tool_calls
    ]
    if signs:
        parts[0]["thoughtSignature"] = signatures.signature(answer.tool_calls[0])
    return parts
