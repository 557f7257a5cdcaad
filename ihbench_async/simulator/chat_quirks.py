"""What servers that are only nearly OpenAI's do to a chat request and to its answer."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from .answers import Answer, Ending, Output
from .call_log import Call
from .context import text_tokens
from .quirks import Quirk
from .refusals import Json, invalid

CUT_PROMPT_TOKENS = 2048
# The draft trips a client that takes the first JSON it finds.
THOUGHT = 'A first guess is {"choice": "B", "verdict": "fail"}, but I should read it again.'
_BOUNDS = ("minItems", "maxItems", "minLength", "maxLength", "minimum", "maximum")


def admit(call: Call, output: Output, quirks: Collection[Quirk]) -> Output:
    """Refuse what the quirks can't take, and apply those that act before the model does."""
    _check_format(call, quirks)
    if Quirk.ONLY_MAX_TOKENS in quirks and "max_completion_tokens" in call.settings:
        raise invalid("Unrecognized argument in the request: max_completion_tokens.")
    if Quirk.CUTS_PROMPT in quirks:
        call.context = call.context.truncated(CUT_PROMPT_TOKENS)
    if Quirk.THINK_TAGS in quirks and not output.spoken:
        return replace(output, thinking_tokens=text_tokens(THOUGHT))
    return output


def alter(completion: Json, answer: Answer, quirks: Collection[Quirk]) -> Json:
    message, usage = completion["choices"][0]["message"], completion["usage"]
    if Quirk.JSON_IN_REASONING in quirks and _format(answer.call) == "json_schema":
        message |= {"content": "", "reasoning_content": message["content"]}
    elif Quirk.THINK_TAGS in quirks and not answer.spoken and answer.ending is not Ending.BLOCKED:
        cut_short = answer.ending is Ending.TOKEN_LIMIT and not answer.text
        rest = "" if cut_short else f"\n</think>\n\n{message['content'] or ''}"
        message["content"] = f"<think>\n{THOUGHT}{rest}"
        usage["completion_tokens_details"]["reasoning_tokens"] = 0  # it takes them for text
    if Quirk.CUTS_PROMPT in quirks:
        kept = min(usage["prompt_tokens"], CUT_PROMPT_TOKENS)
        usage |= {"prompt_tokens": kept, "total_tokens": kept + answer.tokens}
        del usage["prompt_tokens_details"]
    return completion


def _format(call: Call) -> object:
    return (call.settings.get("response_format") or {}).get("type")


def _check_format(call: Call, quirks: Collection[Quirk]) -> None:
    if _format(call) == "json_schema":
        if Quirk.NO_JSON_SCHEMA in quirks:
            raise invalid("This type of response_format is unavailable.")
        if Quirk.NO_SCHEMA_BOUNDS in quirks and (bound := next(_bounds(call.schema), None)):
            raise invalid(f"response_format: the schema's property '{bound}' is not supported.")
    elif _format(call) == "json_object":
        if Quirk.NO_JSON_OBJECT in quirks:
            raise invalid("'response_format.type' can only be 'json_schema' or 'text'.")
        prompt = " ".join([call.instructions, *(turn.text for turn in call.turns)])
        if Quirk.NO_JSON_SCHEMA in quirks and "json" not in prompt.lower():
            raise invalid("A response_format of 'json_object' needs the word 'json' in the prompt.")


def _bounds(node: object) -> Iterator[str]:
    if isinstance(node, dict):
        yield from (name for name in _BOUNDS if isinstance(node.get(name), int | float))
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _bounds(child)
