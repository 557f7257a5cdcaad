"""A Realtime session's conversation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..audio import AudioFormat, check_raw, decode_base64
from ..context import Turn
from ..exchange import new_id
from ..refusals import Json, expect, fields, invalid, one_of
from ..tools import compact, read_call, read_id

PartTypes = Mapping[str, tuple[str, ...]]

MAX_ID_CHARS = 32
_ITEM_FIELDS = {"id", "type", "object", "status"}
_FIELDS_BY_TYPE = {
    "message": {"role", "content"},
    "function_call": {"call_id", "name", "arguments"},
    "function_call_output": {"call_id", "output"},
}
_PART_FIELDS = {"type", "text", "audio", "transcript", "image_url", "detail"}


@dataclass(frozen=True, slots=True)
class ItemRules:
    """What a session takes in an item."""

    part_types: PartTypes
    audio: AudioFormat
    max_call_id_chars: int | None


@dataclass(slots=True)
class Item:
    id: str
    turn: Turn
    content: list[Json]  # as shown to the client: never any audio
    spoken_s: float = 0.0  # of an assistant's own audio

    def shown(self, status: str = "completed") -> Json:
        head = {"id": self.id, "object": "realtime.item", "status": status}
        turn, is_open = self.turn, status == "in_progress"
        if turn.role == "tool":
            body = {"call_id": turn.call_id, "output": turn.text}
            return head | {"type": "function_call_output", **body}
        if turn.tool_calls:
            (call,) = turn.tool_calls
            arguments = "" if is_open else compact(call.arguments)
            body = {"call_id": call.id, "name": call.name, "arguments": arguments}
            return head | {"type": "function_call", **body}
        return {
            **head,
            "type": "message",
            "role": turn.role,
            "content": [] if is_open else self.content,
        }


def parse_item(value: object, rules: ItemRules, path: str) -> Item:
    kind = one_of(expect(value, dict, path).get("type"), tuple(_FIELDS_BY_TYPE), f"{path}.type")
    item = fields(value, _ITEM_FIELDS | _FIELDS_BY_TYPE[kind], path)
    item_id = read_id(item.get("id") or new_id("item"), MAX_ID_CHARS, f"{path}.id")
    if kind != "message":
        return Item(item_id, _tool_turn(item, rules, path), [])
    role = one_of(item.get("role"), tuple(rules.part_types), f"{path}.role")
    turn, content = Turn(role), []
    for index, entry in enumerate(expect(item.get("content"), list, f"{path}.content")):
        turn, shown = _add_part(turn, entry, rules, f"{path}.content[{index}]")
        content.append(shown)
    return Item(item_id, turn, content)


def check_result(turn: Turn, earlier: Iterable[Turn], path: str) -> None:
    """A tool's result needs its call. That of an out-of-band response isn't in the conversation."""
    known = (call.id for other in earlier for call in other.tool_calls)
    if turn.role == "tool" and turn.call_id not in known:
        message = f"No function call in the conversation has the id '{turn.call_id}'."
        raise invalid(message, f"{path}.call_id", "invalid_tool_call_id")


def _tool_turn(item: Json, rules: ItemRules, path: str) -> Turn:
    is_call = item["type"] == "function_call"
    given = item.get("call_id", new_id("call") if is_call else None)
    call_id = read_id(given, rules.max_call_id_chars, f"{path}.call_id")
    if is_call:
        return Turn("assistant", tool_calls=(read_call(item, call_id, path),))
    return Turn("tool", expect(item.get("output"), str, f"{path}.output"), call_id=call_id)


def _add_part(turn: Turn, value: object, rules: ItemRules, path: str) -> tuple[Turn, Json]:
    part = fields(value, _PART_FIELDS, path)
    kind = one_of(part.get("type"), rules.part_types[turn.role], f"{path}.type")
    if kind == "input_image":
        return turn, {"type": kind}
    if kind == "input_audio":
        samples = decode_base64(part.get("audio"), f"{path}.audio")
        check_raw(samples, rules.audio, f"{path}.audio")
        if not samples:
            raise invalid(f"'{path}.audio' is empty.", f"{path}.audio")
        # A transcript is echoed, but the model never sees it.
        shown = {"type": kind, "transcript": part.get("transcript")}
        return turn.with_audio(samples, rules.audio), shown
    text = expect(part.get("text"), str, f"{path}.text")
    return turn.with_text(text), {"type": kind, "text": text}


class Conversation:
    def __init__(self) -> None:
        self.id = new_id("conv")
        self.items: list[Item] = []

    def find(self, item_id: object, path: str) -> Item:
        for item in self.items:
            if item.id == item_id:
                return item
        raise invalid(f"There is no item with id {item_id!r}.", path, "item_not_found")

    def insert(self, item: Item, after: object = None) -> str | None:
        """Add an item, by default at the end, and return the id of the one before it."""
        if any(other.id == item.id for other in self.items):
            raise invalid(f"Item '{item.id}' exists.", "item.id", "item_create_duplicate_item_id")
        check_result(item.turn, (other.turn for other in self.items), "item")
        if after is None:
            index = len(self.items)
        elif after == "root":
            index = 0
        else:
            index = self.items.index(self.find(after, "previous_item_id")) + 1
        self.items.insert(index, item)
        return self.items[index - 1].id if index else None

    def turns(self, chosen: object, rules: ItemRules) -> tuple[Turn, ...]:
        """The context of a response: its own `input` if it has one, or else every item."""
        if chosen is None:
            return tuple(item.turn for item in self.items)
        turns = []
        for index, entry in enumerate(expect(chosen, list, "response.input")):
            path = f"response.input[{index}]"
            if expect(entry, dict, path).get("type") == "item_reference":
                turns.append(self.find(entry.get("id"), f"{path}.id").turn)
            else:
                turns.append(parse_item(entry, rules, path).turn)
            check_result(turns[-1], turns, path)
        return tuple(turns)
