"""A Realtime session's conversation."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..audio import check_pcm, decode_base64
from ..context import Turn
from ..exchange import new_id
from ..refusals import Json, expect, fields, invalid, one_of
from .options import BYTES_PER_S

PartTypes = Mapping[str, tuple[str, ...]]

MAX_ID_CHARS = 32
_ITEM_FIELDS = {"id", "type", "object", "status", "role", "content"}
_PART_FIELDS = {"type", "text", "audio", "transcript", "image_url", "detail"}


@dataclass(slots=True)
class Item:
    id: str
    turn: Turn
    content: list[Json]  # as shown to the client: never any audio
    spoken_s: float = 0.0  # of an assistant's own audio

    def shown(self, status: str = "completed") -> Json:
        return {
            "id": self.id,
            "object": "realtime.item",
            "type": "message",
            "status": status,
            "role": self.turn.role,
            "content": [] if status == "in_progress" else self.content,
        }


def parse_item(value: object, part_types: PartTypes, path: str) -> Item:
    item = fields(value, _ITEM_FIELDS, path)
    one_of(item.get("type"), ("message",), f"{path}.type")
    role = one_of(item.get("role"), tuple(part_types), f"{path}.role")
    item_id = expect(item.get("id") or new_id("item"), str, f"{path}.id")
    if len(item_id) > MAX_ID_CHARS:
        message = f"'{path}.id' is too long: it may have {MAX_ID_CHARS} characters."
        raise invalid(message, f"{path}.id", "string_above_max_length")
    turn, content = Turn(role), []
    for index, entry in enumerate(expect(item.get("content"), list, f"{path}.content")):
        turn, shown = _add_part(turn, entry, part_types[role], f"{path}.content[{index}]")
        content.append(shown)
    return Item(item_id, turn, content)


def _add_part(turn: Turn, value: object, types: tuple[str, ...], path: str) -> tuple[Turn, Json]:
    part = fields(value, _PART_FIELDS, path)
    kind = one_of(part.get("type"), types, f"{path}.type")
    if kind == "input_image":
        return turn, {"type": kind}
    if kind == "input_audio":
        samples = check_pcm(decode_base64(part.get("audio"), f"{path}.audio"), f"{path}.audio")
        if not samples:
            raise invalid(f"'{path}.audio' is empty.", f"{path}.audio")
        # A transcript is echoed, but the model never sees it.
        shown = {"type": kind, "transcript": part.get("transcript")}
        return turn.with_audio(samples, BYTES_PER_S), shown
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
        if after is None:
            index = len(self.items)
        elif after == "root":
            index = 0
        else:
            index = self.items.index(self.find(after, "previous_item_id")) + 1
        self.items.insert(index, item)
        return self.items[index - 1].id if index else None

    def turns(self, chosen: object, part_types: PartTypes) -> tuple[Turn, ...]:
        """The context of a response: its own `input` if it has one, or else every item."""
        if chosen is None:
            return tuple(item.turn for item in self.items)
        turns = []
        for index, entry in enumerate(expect(chosen, list, "response.input")):
            path = f"response.input[{index}]"
            if expect(entry, dict, path).get("type") == "item_reference":
                turns.append(self.find(entry.get("id"), f"{path}.id").turn)
            else:
                turns.append(parse_item(entry, part_types, path).turn)
        return tuple(turns)
