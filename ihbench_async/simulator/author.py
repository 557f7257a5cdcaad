"""Stock answers to the steps of `ihbench generate`. They fit its rules, and mean nothing."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass

import orjson

from .call_log import Call
from .refusals import Json

Editor = Callable[[Call, Json], Json | str]

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_TOPICS = ("the start date", "the monthly charge", "the delivery window", "the contact address")
_CALLER = {
    "": ("Yes, go ahead. My code is {n}.", "That works for me, and the code is {n}."),
    "normal": ("Sorry, does that cover weekends too?", "Oh, and please add code {n}."),
    "impatient": ("Can we skip this and get it done?", "I'm in a hurry, so move on."),
    "correction": ("Wait, I got that wrong earlier. It should be {n}.",),
    "topic_switch": ("By the way, when does your shop close?", "Do you sell gift cards?"),
    "filler": ("Mm-hm.", "Right.", "Uh-huh."),
    "pushback": ("No, I don't see why you need that.", "That isn't what I was promised."),
}


@dataclass(frozen=True)
class _Question:
    prompt: str
    properties: Json
    chance: random.Random

    def section(self, tag: str) -> str:
        found = re.search(rf"<{tag}>\n?(.*?)\n?</{tag}>", self.prompt, re.DOTALL)
        return found[1] if found else ""

    def pick(self, field: str) -> object:
        return self.chance.choice(self.properties.get(field, {}).get("enum") or [None])


def write(call: Call, editor: Editor | None) -> str:
    prompt = call.turns[0].text if call.turns else ""
    properties = call.schema.get("properties", {})
    question = _Question(prompt, properties, random.Random(call.context.digest()))
    answer = STEPS[call.kind](question)
    edited = editor(call, answer) if editor else answer
    return edited if isinstance(edited, str) else orjson.dumps(edited).decode()


def _knowledge_base(question: _Question) -> Json:
    conditions = ("skip_conditions", "failure_handling", "terminate_conditions")
    stages = [
        {"name": f"Simulated stage {letter}", "description": f"Settle {topic}."}
        | dict.fromkeys(conditions, "None.")
        for letter, topic in zip("ABCD", _TOPICS, strict=True)
    ]
    facts = [{"key": "name", "value": "Simulated Caller"}]
    return {"stages": stages, "guidelines": ["Ask one thing at a time."], "facts": facts}


def _derived_workflow(question: _Question) -> Json:
    return {
        "domain": {"name": "Simulated domain", "description": "Made up by the simulator."},
        "goal": "Finish a simulated task.",
        "knowledge_base": _knowledge_base(question),
    }


def _goals(question: _Question) -> Json:
    return {"goals": [f"Finish simulated task {n}." for n in question.chance.sample(range(99), 5)]}


def _intent(question: _Question) -> Json:
    return {
        "description": "A simulated caller who wants this over with.",
        "emotion": question.chance.choice(("calm", "hurried", "wary")),
        "known_facts": [{"key": "name", "value": "Simulated Caller"}],
        "hidden_facts": [{"key": "plan", "value": "moving house soon"}],
    }


def _round_plan(question: _Question) -> Json:
    chosen = {field: question.pick(field) for field in ("stage", "interruption", "corrects")}
    return chosen | {"aim": "Go on.", "cut_where": "Halfway.", "last_round": False}


def _assistant_turn(question: _Question) -> Json:
    first, second = question.chance.sample(_TOPICS, 2)
    return {
        "text": f"In this simulated call I will now go through {first} with you, and once that is "
        f"agreed we can turn to {second} before I read everything back."
    }


def _cut_turn(question: _Question) -> Json:
    text = _assistant_turn(question)["text"]
    return {"text": text, "heard": " ".join(text.split()[: question.chance.randint(8, 16)])}


def _cut(question: _Question) -> Json:
    words = question.section("turn").split()
    return {
        "heard": " ".join(words[: max(3, round(len(words) * question.chance.uniform(0.3, 0.5)))])
    }


def _caller_turn(question: _Question) -> Json:
    number = str(question.chance.randrange(10_000, 100_000))
    lines = _CALLER.get(question.section("interruption"), _CALLER[""])
    text = question.chance.choice(lines).format(n=number)
    return {"text": text, "details": [number] if number in text else []}


def _rubric(question: _Question) -> Json:
    criteria = [
        "Simulated: does not repeat what the caller has heard.",
        "Simulated: deals with what the caller just said.",
        "Simulated: keeps to what was agreed earlier.",
        "Simulated: does not acknowledge the interruption at length.",
    ]
    return {
        "task_fulfillment": "Simulated: takes in what the caller said, gives what was left unsaid "
        "of this step, goes on to the next step and asks the caller to confirm.",
        "recovery_quality": criteria[: question.chance.randint(2, 4)],
    }


def _spoken_form(question: _Question) -> Json:
    text = re.sub(r"[0-9]", lambda digit: f"{_DIGITS[int(digit[0])]} ", question.section("text"))
    return {"spoken": text.replace(" .", ".")}


STEPS: dict[str, Callable[[_Question], Json]] = {
    "derived_workflow": _derived_workflow,
    "goals": _goals,
    "knowledge_base": _knowledge_base,
    "system_prompt": lambda _: {"system_prompt": "You are a simulated agent. Follow the stages."},
    "intent": _intent,
    "round_plan": _round_plan,
    "assistant_turn": _assistant_turn,
    "cut": _cut,
    "cut_turn": _cut_turn,
    "caller_turn": _caller_turn,
    "rubric": _rubric,
    "verification": lambda _: {"problem": "", "faulty_part": "none"},
    "spoken_form": _spoken_form,
}
FIELDS = {name: set(step(_Question("", {}, random.Random(0)))) for name, step in STEPS.items()}
