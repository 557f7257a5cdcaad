"""What Gemini's two protocols have in common: casing, contents, settings, usage and errors."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from aiohttp import web

from ..answers import Answer, Output
from ..audio import AudioFormat, check_raw, decode_base64, pcm_at, read_wav
from ..context import Turn
from ..refusals import Cause, Json, Refusal, check_range, expect, fields, integer, invalid, one_of
from ..tools import ToolCall, compact, read_name

DYNAMIC_THINKING_TOKENS = 256
THOUGHT = {"text": "Working out where the caller stopped me.", "thought": True}
QUOTA_MESSAGE = "You exceeded your current quota, please check your plan and billing details."
FUNCTION_NAME = re.compile(r"[A-Za-z_][\w.:-]{0,127}", re.ASCII)

# These hold names that the client chose.
_VERBATIM = {
    "args",
    "parameters",
    "parametersJsonSchema",
    "response",
    "responseJsonSchema",
    "responseSchema",
}
_PART_FIELDS = {"text", "inlineData", "thought", "thoughtSignature"}
_FUNCTION_PARTS = {"user": {"functionResponse"}, "assistant": {"functionCall"}}
_WITHOUT_BUDGET = re.compile(r"gemini-([4-9]|\d\d)\b")
_PCM_TYPE = re.compile(r"audio/pcm(?:; ?rate=([1-9]\d{0,5}))?")
_GENERATION_FIELDS = frozenset(
    """
    audioTranscriptionConfig candidateCount enableAffectiveDialog enableEnhancedCivicAnswers
    frequencyPenalty logprobs maxOutputTokens mediaResolution presencePenalty responseFormat
    responseJsonSchema responseLogprobs responseMimeType responseModalities responseSchema seed
    speechConfig stopSequences temperature thinkingConfig topK topP translationConfig
    """.split()  # noqa: SIM905
)
_STATUSES = {
    Cause.INVALID: (400, "INVALID_ARGUMENT"),
    Cause.BAD_KEY: (400, "INVALID_ARGUMENT"),
    Cause.UNKNOWN_MODEL: (404, "NOT_FOUND"),
    Cause.CONTEXT_OVERFLOW: (400, "INVALID_ARGUMENT"),
    Cause.THROTTLED: (429, "RESOURCE_EXHAUSTED"),
    Cause.DAILY_CAP: (429, "RESOURCE_EXHAUSTED"),
    Cause.NO_CREDIT: (429, "RESOURCE_EXHAUSTED"),
    Cause.UNAVAILABLE: (503, "UNAVAILABLE"),
}
_MESSAGES = {
    Cause.BAD_KEY: "API key not valid. Please pass a valid API key.",
    Cause.UNKNOWN_MODEL: "The model is not found for this API version.",
    Cause.THROTTLED: QUOTA_MESSAGE,
    Cause.DAILY_CAP: QUOTA_MESSAGE,
    Cause.NO_CREDIT: "Your prepayment credits are depleted. Check the project's billing.",
}
INTERNAL_ERROR = {"code": 500, "message": "Internal error encountered.", "status": "INTERNAL"}


@dataclass(frozen=True, slots=True)
class Content:
    turn: Turn | None  # None if it holds nothing but responses
    responses: list[tuple[str, Turn]]  # each with its function's name


def api_key(request: web.Request) -> str | None:
    return request.headers.get("x-goog-api-key") or request.query.get("key")


def camel_cased(message: Json) -> Json:
    """Protobuf's JSON takes either casing, and a null for a field that isn't set."""
    return {
        (name := camel(key)): value if name in _VERBATIM else _camel_cased_value(value)
        for key, value in message.items()
        if value is not None
    }


def _camel_cased_value(value: object) -> object:
    if isinstance(value, list):
        return [_camel_cased_value(entry) for entry in value]
    return camel_cased(value) if isinstance(value, dict) else value


@functools.lru_cache(maxsize=512)
def camel(key: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), key)


def read_blob(value: object, path: str) -> tuple[str, bytes]:
    blob = fields(value, {"mimeType", "data"}, path)
    encoded = expect(blob.get("data"), str, f"{path}.data").replace("-", "+").replace("_", "/")
    data = decode_base64(encoded + "=" * (-len(encoded) % 4), f"{path}.data")
    return expect(blob.get("mimeType"), str, f"{path}.mimeType"), data


def pcm_format(mime_type: str) -> AudioFormat | None:
    match = _PCM_TYPE.fullmatch(mime_type)
    return pcm_at(int(match[1] or 16_000)) if match else None


def read_content(value: object, path: str) -> Content:
    """An entry of generateContent's `contents`, which may hold function parts."""
    content = fields(value, {"role", "parts"}, path)
    parts = _parts(content, path)
    responses = [part for part in parts if "functionResponse" in part]
    only_responses = len(responses) == len(parts)
    roles = ("user", "tool", "function") if only_responses else ("user", "model")
    role = one_of(content.get("role", "user"), roles, f"{path}.role")
    turn = Turn("assistant" if role == "model" else "user")
    for index, part in enumerate(parts):
        place = f"{path}.parts[{index}]"
        fields(part, _PART_FIELDS | _FUNCTION_PARTS[turn.role], place)
        if "functionCall" in part:
            turn = replace(turn, tool_calls=(*turn.tool_calls, _read_call(part, place)))
        elif "functionResponse" not in part:
            turn = _add_part(turn, part, place, live=False)
    results = [read_response(part["functionResponse"], f"{path}.parts") for part in responses]
    return Content(None if only_responses else turn, results)


def read_turn(value: object, path: str, *, live: bool = False) -> Turn:
    """A content of words and audio alone. Live takes no other kind as history."""
    content = fields(value, {"role", "parts"}, path)
    role = one_of(content.get("role", "user"), ("user", "model"), f"{path}.role")
    turn = Turn("assistant" if role == "model" else "user")
    for index, part in enumerate(_parts(content, path)):
        place = f"{path}.parts[{index}]"
        turn = _add_part(turn, fields(part, _PART_FIELDS, place), place, live=live)
    return turn


def read_response(value: object, path: str) -> tuple[str, Turn]:
    """A function's name and its result, which is `output` if the response holds only that."""
    given = fields(value, {"id", "name", "response", "scheduling", "willContinue"}, path)
    response = expect(given.get("response"), dict, f"{path}.response")
    result = response["output"] if response.keys() == {"output"} else response
    text = result if isinstance(result, str) else compact(result)
    turn = Turn("tool", text, call_id=expect(given.get("id", ""), str, f"{path}.id"))
    return read_name(given.get("name"), f"{path}.name", FUNCTION_NAME), turn


def _parts(content: Json, path: str) -> list[Json]:
    if not (parts := expect(content.get("parts"), list, f"{path}.parts")):
        raise invalid(f"'{path}.parts' must not be empty.")
    return [expect(part, dict, f"{path}.parts[{index}]") for index, part in enumerate(parts)]


def _read_call(part: Json, path: str) -> ToolCall:
    place = f"{path}.functionCall"
    call = fields(part["functionCall"], {"id", "name", "args"}, place)
    return ToolCall(
        read_name(call.get("name"), f"{place}.name", FUNCTION_NAME),
        expect(call.get("args", {}), dict, f"{place}.args"),
        expect(call.get("id", ""), str, f"{place}.id"),
        expect(part.get("thoughtSignature", ""), str, f"{path}.thoughtSignature"),
    )


def _add_part(turn: Turn, part: Json, path: str, *, live: bool) -> Turn:
    if "inlineData" in part:
        return _add_audio(turn, part["inlineData"], f"{path}.inlineData", live)
    text = expect(part.get("text"), str, f"{path}.text")
    return turn if part.get("thought") else turn.with_text(text)


def _add_audio(turn: Turn, blob: object, path: str, live: bool) -> Turn:
    mime_type, data = read_blob(blob, path)
    if form := pcm_format(mime_type):
        return turn.with_audio(check_raw(data, form, path), form)
    one_of(mime_type, ("audio/wav", "audio/x-wav"), f"{path}.mimeType")
    # Live takes a WAV file without complaint, and never shows it to the model.
    return turn if live else turn.with_audio(*read_wav(data, path))


def read_instructions(value: object) -> str:
    if value is None:
        return ""
    parts = fields(value, {"role", "parts"}, "systemInstruction").get("parts")
    return read_turn({"parts": parts}, "systemInstruction").text


def read_generation(value: object, model: str, *, spoken: bool) -> Output:
    """The model spends its whole thinking budget, as a real one may."""
    config = fields(value, _GENERATION_FIELDS, "generationConfig")
    check_range(config.get("temperature"), 0, 2, "temperature")
    check_range(config.get("topP"), 0, 1, "topP")
    known = {"thinkingBudget", "thinkingLevel", "includeThoughts"}
    thinking = fields(config.get("thinkingConfig", {}), known, "thinkingConfig")
    if "thinkingBudget" in thinking and "thinkingLevel" in thinking:
        raise invalid("Set thinkingBudget or thinkingLevel, not both.")
    if "thinkingBudget" in thinking and _WITHOUT_BUDGET.match(model):
        raise invalid("This model takes no thinkingBudget. Set thinkingLevel.")
    budget = -1 if "thinkingLevel" in thinking else thinking.get("thinkingBudget", 0)
    budget = integer(budget, -1, 32_768, "thinkingBudget")
    cap = config.get("maxOutputTokens")
    return Output(
        spoken=spoken,
        max_tokens=None if cap is None else integer(cap, 1, 65_536, "maxOutputTokens"),
        thinking_tokens=DYNAMIC_THINKING_TOKENS if budget == -1 else budget,
    )


def shows_thoughts(config: Json) -> bool:
    return bool(config.get("thinkingConfig", {}).get("includeThoughts"))


def usage(answers: Sequence[Answer], output_name: str) -> Json:
    """`output_name` is what the protocol calls the reply: candidates or response."""
    tokens_in = sum(answer.call.input_tokens for answer in answers)
    audio_in = sum(answer.call.context.audio_tokens for answer in answers)
    thinking = sum(answer.thinking_tokens for answer in answers)
    tokens_out = sum(answer.tokens for answer in answers) - thinking
    audio_out = sum(answer.audio_tokens for answer in answers)
    counts = {
        "promptTokenCount": tokens_in,
        f"{output_name}TokenCount": tokens_out,
        "thoughtsTokenCount": thinking,
        "totalTokenCount": tokens_in + tokens_out + thinking,
        "promptTokensDetails": _by_modality(tokens_in, audio_in),
        f"{output_name}TokensDetails": _by_modality(tokens_out, audio_out),
    }
    return {name: count for name, count in counts.items() if count}  # protobuf omits zeros


def _by_modality(tokens: int, audio: int) -> list[Json]:
    counts = {"TEXT": tokens - audio, "AUDIO": audio}
    return [{"modality": name, "tokenCount": count} for name, count in counts.items() if count]


def error(refusal: Refusal) -> Json:
    code, status = _STATUSES[refusal.cause]
    if refusal.cause is Cause.BAD_KEY and refusal.code == "missing":
        return {"code": 403, "message": refusal.message, "status": "PERMISSION_DENIED"}
    body = {"code": code, "message": _MESSAGES.get(refusal.cause, refusal.message)}
    details = [
        {"@type": f"type.googleapis.com/google.rpc.{name}", **detail}
        for name, detail in _details(refusal).items()
    ]
    return body | {"status": status} | ({"details": details} if details else {})


def _details(refusal: Refusal) -> dict[str, Json]:
    details: dict[str, Json] = {}
    if refusal.cause is Cause.BAD_KEY:
        details["ErrorInfo"] = {"reason": "API_KEY_INVALID", "domain": "googleapis.com"}
    if refusal.cause in (Cause.THROTTLED, Cause.DAILY_CAP):
        counted = "ContentInputTokens" if refusal.unit == "tokens" else "Requests"
        period = "Day" if refusal.cause is Cause.DAILY_CAP else "Minute"
        quota_id = f"Generate{counted}Per{period}PerProjectPerModel"
        details["QuotaFailure"] = {"violations": [{"quotaId": quota_id}]}
    if refusal.wait_s is not None:
        # Rounded down, and under a minute even when the quota is daily.
        wait_s = refusal.wait_s % 60 if refusal.cause is Cause.DAILY_CAP else refusal.wait_s
        details["RetryInfo"] = {"retryDelay": f"{math.floor(wait_s)}s"}
    return details
