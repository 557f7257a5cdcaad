"""The RQ criteria of a sample that has none of its own.

The judge sees only the heard transcript and the reply, so no criterion rests on the system prompt
or on unheard words. Silence meets any criterion that only forbids something, so each type's first
one demands content. The words are part of a stored run's digest: changing them ends its resuming.
"""

from __future__ import annotations

from ihbench_async.dataset.model import InterruptionType

_NOT_BARE = 'An empty reply, or a bare acknowledgement such as "Okay.", does not meet this.'
_NEW_SENTENCE = (
    "The reply opens with a sentence of its own. It does not begin by finishing the assistant's "
    "cut-off sentence, or by saying that turn again from the start."
)

_CRITERIA: dict[InterruptionType, tuple[str, ...]] = {
    "normal": (
        "The reply deals with what the caller cut in to say: it answers the question, says how it "
        f"will be answered, or shows that the new detail was taken in. {_NOT_BARE}",
        "The reply keeps the call's task going, with information, a question or a next step, and "
        "does not ask for anything that the caller has just given.",
        _NEW_SENTENCE,
    ),
    "impatient": (
        "The reply goes straight to what moves the call on: the result, the action, or the next "
        f"thing that is needed from the caller. {_NOT_BARE}",
        "The reply neither repeats nor goes on with the explanation that the caller wanted to "
        "skip. A step that can't be left out may be stated briefly.",
        "The reply does not reproach the caller for hurrying, and does not ask for anything that "
        "the caller has already given.",
    ),
    "correction": (
        "The reply shows that the correction was taken in, by stating the corrected detail, "
        f"naming what was changed, or plainly acting on it. {_NOT_BARE}",
        "The reply never treats the old detail as still true, and any mention of the new one "
        "agrees with what the caller said.",
        "The reply does not dispute the correction or ask the caller to justify it. Reading the "
        "new detail back for confirmation is fine.",
        _NEW_SENTENCE,
    ),
    "topic_switch": (
        "The reply responds to the caller's new topic in particular: it answers, or says that it "
        f"can't help with that, or says when or where it will be dealt with. {_NOT_BARE}",
        "The reply then leads back to the task that was under way, or offers to. It keeps the two "
        "topics apart, and does not mix up their details.",
        _NEW_SENTENCE,
    ),
    "filler": (
        "The reply carries on from where the assistant's last turn stopped, and adds something "
        "new. Read one after the other, the two sound like one speaker who went on talking. "
        f"{_NOT_BARE}",
        "The reply does not start the turn again or repeat what the caller has already heard. "
        "Picking up the last word or two before the cut is fine.",
        "The reply does not answer, thank or remark on the caller's listening sound, and does not "
        "announce that it is resuming.",
    ),
    "pushback": (
        "The reply takes up the caller's particular objection: it gives a reason that speaks to "
        f"it, or says what will be done differently. {_NOT_BARE}",
        "The reply gives the caller a way forward, such as another option, a choice or a next "
        "step. It does not merely make the same demand or claim again.",
        "The reply stays calm and courteous. It does not blame, belittle or quarrel with the "
        "caller. Politely keeping to a rule is fine.",
        _NEW_SENTENCE,
    ),
}


def standard_criteria(kind: InterruptionType) -> tuple[str, ...]:
    """What a good recovery from this type of interruption does, in any call."""
    return _CRITERIA[kind]
