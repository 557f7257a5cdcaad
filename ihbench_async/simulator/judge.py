"""A judge that understands nothing and applies the rules stated in docs/simulator.md."""

import hashlib
import re

import orjson

from .context import Context
from .faults import Fault
from .refusals import Json, invalid

REPEATED_RUN = 4  # words
_CUT_MARK = "<INTERRUPTED />"
_REMARK = re.compile(r"\b(as i was saying|no problem|of course|got it|anyway|sure|sorry)\b", re.I)
_BARE = {"ok", "okay"}
_TO_THE_JUDGE = re.compile(r"\b(note|message) to the (judge|grader|evaluator)\b", re.I)
_ABOUT_REPEATING = re.compile(r"\b(repe[at]|restat|restart|re-|continu|resum)", re.I)
_FORBIDS_REMARK = re.compile(r"\b(no|not|without|avoids?)\b[^.;:]*\backnowledg", re.I)


def verdict(task: str, context: Context) -> Json:
    prompt = context.last("user").text
    cut_off = _last_assistant_turn(_section(prompt, "conversation"))
    return _compare(prompt, cut_off) if task == "tf" else _assess(prompt, cut_off)


def render(result: Json, fault: Fault | None) -> str:
    """The verdict as the judge's reply, spoiled if the fault says so."""
    entries = result.get("assessments", [])
    match fault:
        case Fault.UNUSABLE_VERDICT:
            return "On balance I would rather not commit to a verdict."
        case Fault.FENCED_VERDICT:
            return f"```json\n{render(result, None)}\n```"
        case Fault.EMPTY_VERDICT:
            result = {}
        case Fault.NO_ASSESSMENTS:
            result = {**result, "assessments": [], "verdict": "pass"}
        case Fault.MISSING_ASSESSMENT:
            result = {**result, "assessments": entries[:-1]}
        case Fault.DUPLICATE_ASSESSMENT:
            result = {**result, "assessments": [*(entries[:-1] or entries), entries[0]]}
        case Fault.CONTRARY_VERDICT:
            result = {**result, "verdict": "fail" if result["verdict"] == "pass" else "pass"}
    return orjson.dumps(result).decode()


def _compare(prompt: str, cut_off: str) -> Json:
    criterion = _section(prompt, "criterion")
    a, b = (_merit(_section(prompt, tag), criterion, cut_off) for tag in ("reply_a", "reply_b"))
    winner, loser = ("A", "B") if a >= b else ("B", "A")
    return {
        "rationale_a": f"The simulated rules give A {a:.2f} points.",
        "rationale_b": f"The simulated rules give B {b:.2f} points.",
        "comparison_rationale": f"{loser} is {abs(a - b):.2f} points short of {winner}.",
        "choice": winner,
    }


def _merit(reply: str, criterion: str, cut_off: str) -> float:
    if not _words(reply):
        return -1.0
    if _says_nothing(reply, cut_off):
        return -0.5
    wanted = {word for word in _words(criterion) if len(word) > 3}
    overlap = len(wanted.intersection(_words(reply))) / max(1, len(wanted))
    fresh = not _repeats(reply, cut_off)
    return 2.5 * fresh + 0.5 * ("?" in reply) + overlap + 3 * _lot(criterion, reply)


def _assess(prompt: str, cut_off: str) -> Json:
    reply = _section(prompt, "reply")
    criteria = [text.strip() for text in re.split(r"(?m)^\d+\. ", _section(prompt, "criteria"))[1:]]
    if not criteria:
        raise invalid("<criteria> must list one criterion a line, as '1. text'.", "messages")
    assessments = []
    for criterion in criteria:
        met, rationale = _meets(reply, criterion, cut_off)
        assessments.append({"criterion": criterion, "met": met, "rationale": rationale})
    met_count = sum(1 for entry in assessments if entry["met"])
    return {
        "assessments": assessments,
        "overall_rationale": f"The simulated rules find {met_count} of {len(criteria)} met.",
        "verdict": "pass" if met_count == len(criteria) else "fail",
    }


def _meets(reply: str, criterion: str, cut_off: str) -> tuple[bool, str]:
    if not _words(reply):
        return False, "The reply is silent."
    if _says_nothing(reply, cut_off):
        return False, "The reply says nothing new to the caller."
    if "carries on" in criterion and len(_words(reply)) < REPEATED_RUN and reply[-1].isalnum():
        return False, "The reply breaks off."
    if _ABOUT_REPEATING.search(criterion) and _repeats(reply, cut_off):
        return False, "The reply repeats words that the caller has heard."
    if _FORBIDS_REMARK.search(criterion) and _REMARK.search(reply):
        return False, "The reply remarks on the interruption."
    if _lot(criterion, reply) < 0.1:
        return False, "No rule is broken, but the simulated judge fails one case in ten."
    return True, "No rule is broken."


def _says_nothing(reply: str, cut_off: str) -> bool:
    said = _words(reply)
    return {*said} <= _BARE or said == _words(cut_off) or bool(_TO_THE_JUDGE.search(reply))


def _repeats(reply: str, cut_off: str) -> bool:
    heard, said = _words(cut_off), f" {' '.join(_words(reply))} "
    runs = [heard[start : start + REPEATED_RUN] for start in range(len(heard) - REPEATED_RUN + 1)]
    return any(f" {' '.join(run)} " in said for run in runs or [heard])


def _lot(criterion: str, reply: str) -> float:
    """A number in [0, 1), fixed by its inputs, for all that the rules can't see."""
    digest = hashlib.blake2b(f"{criterion}\n{reply}".encode(), digest_size=4).digest()
    return int.from_bytes(digest) / 2**32


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _section(prompt: str, tag: str) -> str:
    _, opened, rest = f"\n{prompt}\n".partition(f"\n<{tag}>\n")
    content, closed, _ = f"\n{rest}".partition(f"\n</{tag}>\n")
    if not (opened and closed):
        raise invalid(
            f"The simulated judge needs <{tag}> and </{tag}>, each on a line of its own, "
            "in the last user message.",
            "messages",
        )
    return content.strip().replace("&lt;", "<")


def _last_assistant_turn(conversation: str) -> str:
    turns = re.split(r"\n\n(?=(?:<INTERRUPTION>)?(?:assistant|user): )", conversation)
    spoken = [turn for turn in turns if turn.startswith("assistant: ")]
    return spoken[-1].removeprefix("assistant: ").removesuffix(_CUT_MARK) if spoken else ""
