"""A strict local stand-in for the model providers. It shares no code with their clients."""

from .call_log import Call, Counters
from .context import Context, Turn
from .duplex.agent import DUPLEX_AGENTS
from .faults import Fault
from .live_calls import LiveCall
from .quirks import Quirk
from .server import Simulator, serve
from .settings import Settings
from .streams import StreamedTurn
from .tools import Tool, ToolCall, ToolUse

__all__ = [
    "DUPLEX_AGENTS",
    "Call",
    "Context",
    "Counters",
    "Fault",
    "LiveCall",
    "Quirk",
    "Settings",
    "Simulator",
    "StreamedTurn",
    "Tool",
    "ToolCall",
    "ToolUse",
    "Turn",
    "serve",
]
