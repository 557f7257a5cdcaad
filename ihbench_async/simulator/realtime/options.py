"""The settings of a Realtime session and of one response, checked as the service checks them."""

import copy
import re

from ..audio import PCMA, PCMU, pcm_at
from ..refusals import Json, expect, fields, integer, invalid, one_of
from ..tools import Tool, check_declared, read_tool

PCM = {"type": "audio/pcm", "rate": 24_000}
SERVER_VAD = {"type": "server_vad", "create_response": True}
INPUT_FORMATS = {"audio/pcm": pcm_at(24_000), "audio/pcmu": PCMU, "audio/pcma": PCMA}
VENDOR_INSTRUCTIONS = "You are the vendor's default assistant. Be brief and friendly."

_SHARED_FIELDS = {
    "audio",
    "instructions",
    "max_output_tokens",
    "output_modalities",
    "parallel_tool_calls",
    "prompt",
    "reasoning",
    "tool_choice",
    "tools",
}
SESSION_FIELDS = _SHARED_FIELDS | {"type", "model", "include", "tracing", "truncation"}
RESPONSE_FIELDS = _SHARED_FIELDS | {"conversation", "input", "metadata"}
_HOSTED_TOOLS = ("mcp", "web_search", "x_search", "file_search")  # accepted, and never called
_WITHOUT_REASONING = re.compile(r"gpt-4o|gpt-realtime(?!-2(?!\d))")


def default_session(model: str) -> Json:
    return {
        "type": "realtime",
        "object": "realtime.session",
        "model": model,
        "output_modalities": ["audio"],
        "instructions": VENDOR_INSTRUCTIONS,
        "max_output_tokens": "inf",
        "truncation": "auto",
        "tools": [],
        "tool_choice": "auto",
        "audio": {
            "input": {
                "format": PCM,
                "transcription": None,
                "noise_reduction": None,
                "turn_detection": SERVER_VAD,
            },
            "output": {"format": PCM, "voice": "alloy", "speed": 1.0},
        },
    }


def updated(session: Json, update: Json) -> Json:
    """A copy of the session with the update merged in. A bad update changes nothing."""
    check_generation(update, session["model"], "session")
    truncation = update.get("truncation", "auto")
    if isinstance(truncation, dict):
        one_of(truncation.get("type"), ("retention_ratio",), "session.truncation.type")
    else:
        one_of(truncation, ("auto", "disabled"), "session.truncation")
    audio = copy.deepcopy(session["audio"])
    for side, changes in update.get("audio", {}).items():
        audio[side].update(changes)
    return {**session, **update, "audio": audio, "model": session["model"]}


def for_response(session: Json, asked: Json) -> Json:
    """The settings in effect for one response, without the session's own identity."""
    identity = ("id", "object", "type", "model", "expires_at")
    return {key: value for key, value in session.items() if key not in identity} | asked


def check_generation(options: Json, model: str, path: str) -> None:
    """Check the settings that a session and a response have in common."""
    if "instructions" in options:
        expect(options["instructions"], str, f"{path}.instructions")
    if "output_modalities" in options:
        one_of(options["output_modalities"], (["text"], ["audio"]), f"{path}.output_modalities")
    if options.get("max_output_tokens", "inf") != "inf":
        integer(options["max_output_tokens"], 1, 4096, f"{path}.max_output_tokens")
    if "reasoning" in options:
        _check_reasoning(options["reasoning"], model, f"{path}.reasoning")
    if "audio" in options:
        _check_audio(options["audio"], path)
    read_tools(options.get("tools"), f"{path}.tools")
    if not isinstance(choice := options.get("tool_choice"), dict):
        one_of(choice, (None, "auto", "none", "required"), f"{path}.tool_choice")


def tools_in_effect(settings: Json) -> tuple[Tool, ...]:
    tools = read_tools(settings["tools"], "tools")
    if isinstance(choice := settings["tool_choice"], dict) and choice.get("type") == "function":
        check_declared(choice.get("name"), tools, "tool_choice")
    return tools


def read_tools(value: object, path: str) -> tuple[Tool, ...]:
    """Unlike chat's, a declaration is flat."""
    tools = []
    for index, entry in enumerate(expect(value or [], list, path)):
        place = f"{path}[{index}]"
        if expect(entry, dict, place).get("type") not in _HOSTED_TOOLS:
            one_of(entry.get("type"), ("function",), f"{place}.type")
            fields(entry, {"type", "name", "description", "parameters"}, place)
            tools.append(read_tool(entry, place))
    return tuple(tools)


def check_metadata(metadata: object) -> None:
    if metadata is None:
        return
    pairs = expect(metadata, dict, "response.metadata")
    for key, value in pairs.items():
        path = f"response.metadata.{key}"
        if len(expect(value, str, path)) > 512 or len(key) > 64 or len(pairs) > 16:
            raise invalid("Metadata holds 16 pairs, of at most 64 and 512 characters.", path)


def _check_reasoning(reasoning: object, model: str, path: str) -> None:
    if _WITHOUT_REASONING.match(model):
        raise invalid(f"'{path}' is not supported by {model}.", path, "unsupported_parameter")
    effort = fields(reasoning, {"effort"}, path).get("effort", "low")
    one_of(effort, ("minimal", "low", "medium", "high", "xhigh"), f"{path}.effort")


def _check_audio(audio: object, owner: str) -> None:
    known = {"output": {"format", "voice", "speed"}}
    if owner == "session":
        known["input"] = {"format", "noise_reduction", "transcription", "turn_detection"}
    for side, value in fields(audio, known, f"{owner}.audio").items():
        path = f"{owner}.audio.{side}"
        options = fields(value, known[side], path)
        form = fields(options.get("format", PCM), PCM, f"{path}.format")
        kinds = tuple(INPUT_FORMATS) if side == "input" else ("audio/pcm",)
        if one_of(form.get("type"), kinds, f"{path}.format.type") != "audio/pcm":
            fields(form, {"type"}, f"{path}.format")  # G.711 has no rate to choose
        one_of(form.get("rate", 24_000), (24_000,), f"{path}.format.rate")
        if (detection := options.get("turn_detection")) is not None:
            kind = expect(detection, dict, f"{path}.turn_detection").get("type")
            one_of(kind, ("server_vad", "semantic_vad"), f"{path}.turn_detection.type")
