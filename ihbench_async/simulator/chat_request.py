"""Reading a Chat Completions request."""

from dataclasses import replace

from .answers import Output
from .audio import decode_base64, read_wav
from .call_log import Call, Protocol
from .chat_tools import check_results, read_calls, read_tools
from .context import Context, Turn
from .refusals import Json, check_range, expect, fields, integer, invalid, one_of
from .tasks import task_for
from .tools import most_calls, read_id

REASONING_TOKENS = 64
_READS_ALOUD = "You are a voice actor"
_ROLES = ("system", "developer", "user", "assistant", "tool")
_EFFORTS = (None, "none", "minimal", "low", "medium", "high", "xhigh", "max")
_OPENAI_FIELDS = frozenset(
    """
    audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens
    max_tokens messages metadata modalities model moderation n parallel_tool_calls prediction
    presence_penalty prompt_cache_key prompt_cache_options prompt_cache_retention
    reasoning_effort response_format safety_identifier seed service_tier stop store stream
    stream_options temperature tool_choice tools top_logprobs top_p user verbosity
    web_search_options
    """.split()  # noqa: SIM905
)


def parse_chat(body: Json, protocol: Protocol, max_clips: int | None) -> tuple[Call, Output]:
    model = expect(body.get("model"), str, "model")
    context = _context(expect(body.get("messages"), list, "messages"), protocol)
    context = replace(context, tools=read_tools(body, protocol))
    for entry in body.get("tools") or ():
        if entry["function"].get("strict"):
            _check_strict(entry["function"].get("parameters"), "tools")
    output = _output(body, protocol)
    held = _schema(body.get("response_format"))
    kind, schema = task_for(held, context)
    if output.spoken and context.instructions.startswith(_READS_ALOUD):
        kind = "speech"
    clips = sum(1 for turn in context.turns if turn.audio_s)
    if protocol is Protocol.CHAT:
        fields(body, _OPENAI_FIELDS, "")
        if "audio" in model and not (clips or output.spoken):
            raise invalid("This model needs audio in its input or its output.", "model")
        if model.startswith("gpt-audio-mini") and held:
            raise invalid("This model does not support json_schema.", "response_format")
    elif protocol is Protocol.VLLM and max_clips is not None and clips > max_clips:
        raise invalid(f"At most {max_clips} audio(s) may be provided in one prompt.")
    settings = {key: value for key, value in body.items() if key not in ("model", "messages")}
    call = Call(
        protocol=protocol, model=model, kind=kind, context=context, settings=settings, schema=schema
    )
    return call, output


def _output(body: Json, protocol: Protocol) -> Output:
    streamed = _streamed(body)
    check_range(body.get("temperature"), 0, 2, "temperature")
    check_range(body.get("top_p"), 0, 1, "top_p")
    caps = [key for key in ("max_completion_tokens", "max_tokens") if body.get(key) is not None]
    if len(caps) > 1 and protocol is Protocol.CHAT:
        raise invalid("Set max_tokens or max_completion_tokens, not both.", "max_tokens")
    modalities = body.get("modalities") or ["text"]
    one_of(modalities, (["text"], ["text", "audio"], ["audio", "text"]), "modalities")
    if spoken := "audio" in modalities:
        audio = fields(body.get("audio"), {"voice", "format"}, "audio")
        expect(audio.get("voice"), str, "audio.voice")
        one_of(audio.get("format"), ("pcm16",) if streamed else ("wav", "pcm16"), "audio.format")
    effort = one_of(body.get("reasoning_effort"), _EFFORTS, "reasoning_effort")
    return Output(
        spoken=spoken,
        max_tokens=integer(body[caps[0]], 1, 2**31, caps[0]) if caps else None,
        thinking_tokens=0 if effort in (None, "none") else REASONING_TOKENS,
        max_tool_calls=most_calls(body),
    )


def _streamed(body: Json) -> bool:
    streamed = expect(body.get("stream") or False, bool, "stream")
    if (options := body.get("stream_options")) is not None:
        if not streamed:
            raise invalid("'stream_options' is allowed only when 'stream' is on.", "stream_options")
        known = {"include_usage", "include_obfuscation"}
        for name, value in fields(options, known, "stream_options").items():
            expect(value or False, bool, f"stream_options.{name}")
    return streamed


def _schema(response_format: object) -> Json | None:
    form = expect(response_format or {"type": "text"}, dict, "response_format")
    kinds = ("text", "json_object", "json_schema")
    if one_of(form.get("type"), kinds, "response_format.type") != "json_schema":
        return None
    wrapper = expect(form.get("json_schema"), dict, "response_format.json_schema")
    expect(wrapper.get("name"), str, "response_format.json_schema.name")
    if wrapper.get("strict"):
        _check_strict(wrapper.get("schema"), "response_format")
    return expect(wrapper.get("schema"), dict, "schema")


def _check_strict(node: object, param: str) -> None:
    if isinstance(node, dict) and node.get("type") == "object":
        properties = expect(node.get("properties", {}), dict, "schema.properties")
        required = expect(node.get("required", []), list, "schema.required")
        is_closed = node.get("additionalProperties") is False
        if not is_closed or any(name not in required for name in properties):
            raise invalid(
                "In a strict schema every object must require all of its properties "
                "and set additionalProperties to false.",
                param,
            )
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            _check_strict(child, param)


def _context(messages: list[object], protocol: Protocol) -> Context:
    if not messages:
        raise invalid("'messages' must not be empty.", "messages", "empty_array")
    turns = [_turn(entry, protocol, f"messages[{index}]") for index, entry in enumerate(messages)]
    check_results(turns)
    instructions = turns.pop(0).text if turns[0].role == "system" else ""
    return Context(instructions, tuple(turns))


def _turn(value: object, protocol: Protocol, path: str) -> Turn:
    message = expect(value, dict, path)
    role = one_of(message.get("role"), _ROLES, f"{path}.role")
    turn = Turn("system" if role == "developer" else role)
    if role == "tool":
        call_id = read_id(message.get("tool_call_id"), None, f"{path}.tool_call_id")
        turn = Turn(role, call_id=call_id)
    elif role == "assistant":
        turn = Turn(role, tool_calls=read_calls(message, protocol, path))
    if turn.tool_calls and message.get("content") is None:
        if message.get("audio"):
            raise invalid("The simulator keeps no spoken reply: send its words.", f"{path}.audio")
        return turn
    if isinstance(content := message.get("content"), str):
        return turn.with_text(content)
    kinds: tuple[str, ...] = ("text",)
    if role == "user":
        kinds += ("input_audio", "audio_url") if protocol is Protocol.VLLM else ("input_audio",)
    for index, entry in enumerate(expect(content, list, f"{path}.content")):
        place = f"{path}.content[{index}]"
        kind = one_of(expect(entry, dict, place).get("type"), kinds, f"{place}.type")
        place += f".{kind}"
        if kind == "text":
            turn = turn.with_text(expect(entry.get(kind), str, place))
        else:
            encoded = _encoded_wav(kind, expect(entry.get(kind), dict, place), place)
            turn = turn.with_audio(*read_wav(decode_base64(encoded, place), place))
    return turn


def _encoded_wav(kind: str, part: Json, path: str) -> object:
    if kind == "input_audio":
        one_of(part.get("format"), ("wav",), f"{path}.format")
        return part.get("data")
    header, _, encoded = expect(part.get("url"), str, f"{path}.url").partition(",")
    if not (header.startswith("data:audio/") and header.endswith(";base64")):
        raise invalid("The simulator fetches nothing: send audio as a data URL.", f"{path}.url")
    return encoded
