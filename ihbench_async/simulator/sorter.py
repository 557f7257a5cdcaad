"""The judge's answer to what type an interruption is. It goes by a few cue words."""

import re

from .context import Context
from .refusals import Json, invalid

_CUES = {  # the first that is found decides
    "filler": r"^(\W*(mm+|hm+|mhm|uh|huh|ok|okay|right|yes|yeah|sure|i see|got it)\b)+\W*$",
    "topic_switch": r"\b(by the way|before i forget|while i have you|do you know|unrelated)\b",
    "correction": r"\b(sorry|wait|hang on|actually|i meant|i said|make that)\b",
    "impatient": r"\b(skip|just|hurry|running late|i know|don't need)\b",
    "pushback": r"\b(no|not fair|i'm not|i won't|why should)\b",
}


def verdict(context: Context) -> Json:
    cut_ins = re.findall(r"(?s)<INTERRUPTION>(.*?)</INTERRUPTION>", context.last("user").text)
    if not cut_ins:
        raise invalid("The simulated judge needs a caller's turn in <INTERRUPTION>.", "messages")
    for kind, cues in _CUES.items():
        if found := re.search(cues, cut_ins[-1], re.I):
            return {"rationale": f"The caller says: {found[0]}", "interruption_type": kind}
    return {"rationale": "The caller says no cue word.", "interruption_type": "normal"}
