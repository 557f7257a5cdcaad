"""MiMo-Audio and Kimi-Audio, against stand-ins with the signatures of their makers' packages."""

import sys

import pytest

from ihbench_async.errors import UsageError
from tests.local.calls import answers, call, local_backend, tone

pytestmark = pytest.mark.anyio

MIMO = """
from types import SimpleNamespace
import torch

prompts, encoded, script = [], [], []

def InputSegment(text="", audio=None, speech_zeroemb_idx=None, text_zeroemb_idx=None):
    return text if audio is None else f"[{len(audio)} codes]"

class MiMoStopper:
    def __init__(self, group_size, audio_channels, stop_tokens=None):
        self.step, self.stop_token_ids = (audio_channels + 1) * group_size, stop_tokens

    def __call__(self, input_ids, _scores):
        return input_ids[0, -self.step].item() in self.stop_token_ids

class MimoAudio:
    group_size, audio_channels, speech_zeroemb_idx, empty_token, im_end_idx = 4, 8, 0, 0, 2
    tokenizer = SimpleNamespace(eos_token_id=1)

    def __init__(self, model_path, mimo_audio_tokenizer_path, device=None):
        print("Model loaded")

    def resample_audio_if_needed(self, wav_tensor, original_sr):
        return wav_tensor

    def preprocess_input(self, input):
        encoded.append(input)
        return input[::1600]

    def get_input_ids(self, prompt):
        return "".join(prompt)

    def forward(self, input_ids, *, stopping_criteria, max_new_tokens, task_name):
        prompts.append(input_ids)
        text, ends = script
        stopping_criteria[0](torch.full((1, 36), self.im_end_idx if ends else 9), None)
        print("Text channel:", text)
        return text
"""
KIMI = """
from types import SimpleNamespace
import soundfile

prompts, script = [], []

class KimiAudio:
    def __init__(self, model_path, load_detokenizer=True):
        assert not load_detokenizer
        self.alm = SimpleNamespace(forward=lambda **inputs: None)

    def generate(self, chats, *, output_type, max_new_tokens, **sampling):
        read = {"text": str, "audio": lambda path: soundfile.info(path).duration}
        prompts.append([(m["role"], read[m["message_type"]](m["content"])) for m in chats])
        words = script[:max_new_tokens]
        for _ in words:
            self.alm.forward(input_ids=None)
        return None, " ".join(words)
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def install(module, source):
        path = tmp_path / f"{module.replace('.', '/')}.py"
        path.parent.mkdir(parents=True)
        path.write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("MIMO_AUDIO_REPO", str(tmp_path))
        return __import__(module, fromlist=["script"])

    yield install
    for name in [name for name in sys.modules if name.split(".")[0] in ("src", "kimia_infer")]:
        del sys.modules[name]


@pytest.fixture
def mimo(stand_in):
    return stand_in("src.mimo_audio.mimo_audio", MIMO)


@pytest.fixture
def kimi(stand_in):
    return stand_in("kimia_infer.api.kimia", KIMI)


def mimo_backend(thinking=False, temperature=1):
    settings = {"temperature": temperature, "client_kwargs": {"thinking": thinking}}
    return local_backend("XiaomiMiMo/MiMo-Audio-7B-Instruct", device_map="auto", **settings)


def kimi_backend(**settings):
    return local_backend("moonshotai/Kimi-Audio-7B-Instruct", device_map="auto", **settings)


@pytest.mark.parametrize(
    ("make", "advice"), [(mimo_backend, "MIMO_AUDIO_REPO"), (kimi_backend, "MoonshotAI/Kimi-Audio")]
)
def test_a_missing_package_is_refused_with_advice(make, advice, monkeypatch):
    monkeypatch.delenv("MIMO_AUDIO_REPO", raising=False)
    with pytest.raises(UsageError, match=advice):
        make()


async def test_mimo_gets_the_whole_call_with_each_clip_encoded_once(mimo, capsys):
    mimo.script += ["Yes.", True]
    await answers(mimo_backend(), [call(tone(1)), call(tone(1), tone(2))])
    assert mimo.prompts[1] == (
        "<|im_start|>system\nBe brief.<|im_end|>\n"
        "<|im_start|>assistant\nSo<|im_end|>\n<|im_start|>user\n[10 codes]<|im_end|>\n"
        "<|im_start|>assistant\nSo<|im_end|>\n<|im_start|>user\n[20 codes]<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n\n</think>\n"
    )
    assert len(mimo.encoded) == 2
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("thinking", "script", "expected"),
    [
        (True, ["Hm.</think>\nYes.", True], ("Yes.", "completed")),
        (True, ["Hm, let me", False], ("", "truncated")),
        (False, ["Yes, and", False], ("Yes, and", "truncated")),
    ],
)
async def test_mimos_thinking_is_never_the_reply(mimo, thinking, script, expected):
    mimo.script += script
    [reply] = await answers(mimo_backend(thinking), [call(tone(1))])
    assert (reply.text, reply.ending) == expected


def test_mimo_refuses_a_temperature_that_it_would_ignore(mimo):
    with pytest.raises(UsageError, match="leave temperature"):
        mimo_backend(temperature=0)


async def test_kimi_gets_the_instructions_as_an_opening_user_turn(kimi, caplog):
    kimi.script += ["Yes.<|im_msg_end|>", "more"]
    [reply] = await answers(kimi_backend(), [call(tone(1), tone(2))])
    turns = [("assistant", "So"), ("user", 1), ("assistant", "So"), ("user", 2)]
    assert kimi.prompts == [[("user", "Be brief."), *turns]]
    assert (reply.text, reply.ending) == ("Yes.", "completed")
    assert "one reply at a time" in caplog.text


async def test_kimi_at_its_limit_is_labelled_truncated(kimi):
    kimi.script += ["Yes,", "and", "more"]
    [reply] = await answers(kimi_backend(max_new_tokens=2), [call(tone(1))])
    assert (reply.text, reply.ending) == ("Yes, and", "truncated")


def test_kimi_refuses_text_only(kimi):
    with pytest.raises(UsageError, match="without audio"):
        kimi_backend(text_only=True)
