"""Lasting habits of real servers. Unlike a fault, a quirk doesn't pass on a retry."""

from enum import StrEnum

OTHER_MODEL = "sim-successor"


class Quirk(StrEnum):
    # Chat
    NO_JSON_SCHEMA = "no-json-schema"
    NO_SCHEMA_BOUNDS = "no-schema-bounds"
    NO_JSON_OBJECT = "no-json-object"
    ONLY_MAX_TOKENS = "only-max-tokens"
    THINK_TAGS = "think-tags"
    JSON_IN_REASONING = "json-in-reasoning"
    CUTS_PROMPT = "cuts-prompt"
    # Every protocol that names the model in its answer
    OTHER_MODEL = "other-model"
    # Realtime
    NO_GREETING = "no-greeting"
    BETA_EVENTS = "beta-events"
    KEEPS_TURN_DETECTION = "keeps-turn-detection"
    ONE_SESSION = "one-session"
    # Gemini Live
    TOOL_CALL_ENDS_TURN = "tool-call-ends-turn"
