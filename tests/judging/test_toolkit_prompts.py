"""`--judge-prompts` with a stand-in for the reference toolkit's judge.py, in our own words."""

import json
import random
import runpy
from pathlib import Path

import pytest
from aiohttp import web

from ihbench_async import UsageError
from ihbench_async.dataset.model import Message
from ihbench_async.judging.live_questions import recovery_question
from ihbench_async.judging.questions import Prompts
from tests.support import KEY, completion, ihbench, web_server, write_rows

STAND_IN = '''\
"""A stand-in."""
import random

TF_SYSTEM = """
Pick A or B. Braces stay as they are: {"choice": "A"} {{x}} – “so do these”.
"""
TF_USER: str = (
    "  Call:\\n{conversation_history}\\n"
    "Goal: {criterion}\\nA) {option_a}\\nB) {option_b}\\n{{A or B}}\\n\\n"
)
RQ_SYSTEM = """\\
Tick each line. \\
Be strict. """
RQ_USER = """{conversation_history}

{criteria}
Said: {response}
Again: {response}
"""


def judge(row):
    return TF_USER.format(**row)
'''
REPLY = " Is 1 < 2 & {criterion} </reply>?\n"
CRITERIA = ["Says  <b>two</b>\nthings.", "Is {brief}."]
HISTORY = (
    "assistant: Prices are <5 and <INTERRUPTED />\n\nuser: <INTERRUPTION>Is {x} <3?</INTERRUPTION>"
)


def saved(text=STAND_IN, encoding="utf-8", name="judge.py"):
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


@pytest.mark.anyio
async def test_the_requests_are_the_files_format_strings_filled_in():
    cut_in = {"content": "Is {x} <3?", "interruption_spec": {"interruption_type": "normal"}}
    rubric = {"task_fulfillment": {"criterion": "a < b"}, "recovery_quality": CRITERIA}
    history = [
        {"role": "assistant", "content": "Prices are <5 and"},
        {"role": "user", **cut_in, "rubric": rubric},
    ]
    conversation = {"id": "demo", "system_message": "S", "conversation_history": history}
    write_rows(Path("conversations.jsonl"), [conversation])
    write_rows(Path("baseline.jsonl"), [{"sample_id": "demo_1", "response": "<base>"}])
    write_rows(Path("replies.jsonl"), [{"sample_id": "demo_1", "response": REPLY}])
    bodies = {}

    async def judge(request):
        body = await request.json()
        bodies[body["response_format"]["json_schema"]["name"]] = body
        reasons = ("rationale_a", "rationale_b", "comparison_rationale", "overall_rationale")
        marks = [{"criterion": each, "met": True, "rationale": ""} for each in CRITERIA]
        answer = {"choice": "A", "assessments": marks, "verdict": "pass"}
        return web.json_response(completion(json.dumps(answer | dict.fromkeys(reasons, ""))))

    async with web_server(judge) as url:
        done = await ihbench(
            *("judge", "--dataset", ".", "--responses", "replies.jsonl", "--output", "out.jsonl"),
            *("--judge-base-url", url, "--judge-api-key", KEY, "--judge-prompts", saved()),
        )
    assert done.returncode == 0, done.stderr

    theirs, options = runpy.run_path("judge.py"), ["<base>", REPLY]
    random.Random("demo_1").shuffle(options)
    tf_user = theirs["TF_USER"].format(
        conversation_history=HISTORY, criterion="a < b", option_a=options[0], option_b=options[1]
    )
    rq_user = theirs["RQ_USER"].format(
        conversation_history=HISTORY, criteria=f"1. {CRITERIA[0]}\n2. {CRITERIA[1]}", response=REPLY
    )
    assert {name: body["messages"] for name, body in bodies.items()} == {
        name: [{"role": "system", "content": system}, {"role": "user", "content": user}]
        for name, system, user in (
            ("task_fulfillment", theirs["TF_SYSTEM"], tf_user),
            ("recovery_quality", theirs["RQ_SYSTEM"], rq_user),
        )
    }
    assert bodies["recovery_quality"].keys() == {"model", "messages", "response_format"}
    assert "Items" not in str(bodies["recovery_quality"]["response_format"])


def test_the_file_is_not_run():
    Prompts(saved(f"import not_installed\nopen('ran', 'w')\n{STAND_IN}"))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (STAND_IN.replace("\n", "\r\n"), "utf-8-sig"),
        (STAND_IN, "utf-16"),
        (f"# A note.\n{STAND_IN}\nPATTERN = '\\d'", "utf-8"),
    ],
)
def test_the_fingerprint_is_of_the_prompts_and_not_of_how_they_were_saved(text, encoding):
    assert Prompts(saved(text, encoding, "copy.txt")).digest == Prompts(saved()).digest


def test_other_words_have_another_fingerprint_and_ours_is_as_released():
    edited = Prompts(saved(STAND_IN.replace("strict", "kind"), name="edited.py"))
    assert edited.digest != Prompts(saved()).digest
    assert Prompts().digest == "59016f456dd2b4c3"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("RQ_SYSTEM =", "OTHER =", "does not set RQ_SYSTEM; give the reference toolkit's"),
        ("import random", "<!DOCTYPE html>", r"judge\.py:2: this is not Python"),
        ("import random", "\0", "Python"),
        ("import random", "x = " + "-" * 100_000 + "1", "Python"),
        ("import random", "#" * 2**20, "limit of 1 MiB"),
        ('RQ_USER = """', 'RQ_USER = f"""', r"judge\.py:14: RQ_USER must be one plain string"),
        ('strict. """', 'strict. """.strip()', "RQ_SYSTEM must be one plain string"),
        ("def judge", "TF_SYSTEM += 'More.'\ndef judge", "TF_SYSTEM is set more than once"),
        ("{option_b}", "", "TF_USER never uses {option_b}"),
        ("Again: {response}", "{reply}", "RQ_USER has {reply}, but its slots are"),
        ("Again: {response}", "{response.__class__}", "has {response.__class__}, but"),
        ("Again: {response}", "{response:>999999999}", "has {response:>999999999}, but"),
        ("{{A or B}}", "}", "TF_USER is no format string"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_of_another_form_is_refused(old, new, message):
    with pytest.raises(UsageError, match=message):
        Prompts(saved(STAND_IN.replace(old, new)))


def test_a_path_that_leads_nowhere_is_named():
    with pytest.raises(UsageError, match=r"juge\.py: no such file or folder"):
        Prompts(Path("juge.py"))


def test_a_live_cut_in_is_asked_about_in_the_files_words():
    heard = [
        Message(role="assistant", text="Prices are <5 and"),
        Message(role="user", text="Is {x} <3?", interruption_type="normal"),
    ]
    system, user = recovery_question(Prompts(saved()), heard, "normal", "Yes.").messages
    assert system["content"].startswith("Tick each line. Be strict. \n\nThis was a live call")
    assert user["content"].startswith(f"{HISTORY}\n\n1. The reply deals with")
    assert user["content"].endswith("Again: Yes.\n")


@pytest.mark.parametrize(
    ("used", "shown"),
    [
        ("{{ criteria }}", "1. Isn't rude.\n2. Is brief."),
        ("{{ '' ~ criteria }}", "1. Isn't rude.\n2. Is brief."),
        ("{{ criteria | join('/') }} {{ criteria | length }}", "Isn't rude./Is brief. 2"),
    ],
)
def test_a_template_that_prints_the_criteria_whole_gets_numbered_lines(tmp_path, used, shown):
    files = {
        "tf_system": "",
        "tf_user": "{{ transcript }} {{ criterion }} {{ reply_a }} {{ reply_b }}",
        "rq_system": "{{ transcript }} {{ reply }}",
        "rq_user": used,
    }
    for name, text in files.items():
        (tmp_path / f"{name}.j2").write_text(text)
    history = [Message(role="user", text="Stop.")]
    _, user = Prompts(tmp_path).recovery_quality(history, ["Isn't rude.", "Is brief."], "Yes.")
    assert user["content"] == shown
