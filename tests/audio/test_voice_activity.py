import io
import os
import shutil
import socket
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr

from ihbench_async.audio.voice_activity import (
    DEFAULT_MODEL,
    VoiceActivityModel,
    find_speech,
    model_file,
)
from ihbench_async.errors import UsageError
from tests.audio.test_loudness import LEVEL, RATE, noise, pauseless, pcm, speech


@pytest.fixture(scope="module")
def model():
    try:
        path = model_file(DEFAULT_MODEL)
    except UsageError as error:
        pytest.skip(str(error))
    return VoiceActivityModel(path)


@pytest.fixture(params=["model", "energy"])
def either(request):
    return request.getfixturevalue("model") if request.param == "model" else None


@pytest.fixture
def find(tmp_path):
    def find(samples, model, rate=RATE, subtype="PCM_16"):
        path = tmp_path / "call.wav"
        stereo = np.column_stack([np.zeros_like(samples), samples])
        soundfile.write(path, pcm(stereo) / 32768, rate, subtype)
        return np.array(find_speech(path, 1, model)).reshape(-1, 2)

    return find


def silence(seconds):
    return np.zeros(round(seconds * RATE))


def tone(seconds, *pitches):
    times = np.arange(round(seconds * RATE)) / RATE
    return sum(LEVEL * np.sin(2 * np.pi * hz * times) for hz in pitches)


def near(*spans, within=0.02):
    return pytest.approx(np.array(spans), abs=within)


@pytest.mark.parametrize(
    ("rate", "subtype"), [(8000, "ULAW"), (11025, "PCM_24"), (22050, "FLOAT"), (48000, "PCM_16")]
)
def test_a_turn_ends_where_it_is_cut(find, either, rate, subtype):
    assert find(np.pad(pauseless(2.35, rate), rate), either, rate, subtype) == near((1, 3.35))


def test_only_the_shortest_gaps_are_joined(find, either):
    a, b, c, d = np.split(pauseless(4), 4)
    call = np.concatenate([a, silence(0.06), b, silence(0.2), c, silence(0.5), d])
    assert find(call, either) == near((0, 2.06), (2.26, 3.26), (3.76, 4.76))


@pytest.mark.parametrize("seconds", [60, 65.5])
def test_a_call_that_is_all_speech_is_one_span_across_blocks(find, either, seconds):
    assert find(pauseless(seconds), either) == near((0, seconds))


def test_noise_that_starts_later_is_not_speech(find, either):
    turn = pauseless(2)
    call = np.concatenate([turn, silence(3), np.pad(turn, 3 * RATE) + noise(8)])
    spans = find(call, either)
    assert spans[0] == near(0, 2)
    assert np.array([spans[1, 0], spans[-1, 1]]) == near(8, 10, within=0.08)


def test_dropouts_do_not_turn_noise_into_speech(find):
    samples = noise(10).reshape(-1, RATE // 2)
    samples[:, -RATE // 25 :] = 0
    assert not len(find(samples.ravel(), None))


def test_speech_that_begins_again_just_before_the_cut_ends_at_the_cut(find, model):
    words = pauseless(2)
    call = np.concatenate([words, silence(0.45), words[800:1280], silence(1)])
    assert find(call, model) == near((0, 2), (2.45, 2.51))


def test_a_click_after_a_turn_does_not_lengthen_it(find, model):
    call = np.concatenate([pauseless(2), np.pad([20000.0, -9000, 4000], 3000)])
    assert find(call, model) == near((0, 2))


def test_ordinary_speech_is_all_found(find, model):
    found, loud = (np.diff(find(speech(), each)).sum() for each in (model, None))
    assert found > 0.97 * loud


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")
@pytest.mark.parametrize("text", ["Yes.", "Thank you for calling. How can I help you today?"])
def test_a_robotic_voice_is_found(find, model, text):
    voiced = subprocess.run(["espeak-ng", "--stdout", text], capture_output=True, check=True)
    samples, rate = soundfile.read(io.BytesIO(voiced.stdout))
    call = np.pad(32767 * soxr.resample(samples, rate, RATE), RATE)
    assert len(spans := find(call, model))
    assert spans == pytest.approx(find(call, None))


FADE = np.exp(-6 * np.arange(2400) / RATE)
NOT_SPEECH = {
    "beep": tone(0.3, 440),
    "key": tone(0.2, 697, 1209),
    "ringing": tone(2, 440, 480),
    "music": np.concatenate([FADE * tone(0.3, hz, 2 * hz) for hz in [262, 330, 392, 523] * 5]),
    "clicks": np.tile(np.pad([20000.0], 1500), 8),
    "hiss": 4 * noise(1),
}


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("sound", NOT_SPEECH)
def test_other_sounds_are_not_speech(find, model, sound, noisy):
    call = np.pad(NOT_SPEECH[sound], 2 * RATE)
    assert not len(find(call + noisy * noise(len(call) / RATE), model))


def test_the_model_hears_only_where_there_is_sound(find):
    heard = []

    class Listener:
        def speech_frames(self, samples, rate):
            heard.append(len(samples) / rate)
            return np.ones(len(samples) * 100 // rate, bool)

    assert find(np.pad(pauseless(2), 20 * RATE), Listener()) == near((20, 22))
    assert sum(heard) < 3


def test_a_long_file_is_never_in_memory_whole(tmp_path):
    soundfile.write(path := tmp_path / "long.wav", pcm(np.tile(pauseless(10), 120)), RATE)
    tracemalloc.start()
    try:
        assert np.array(find_speech(path, 0, None)) == near((0, 1200))
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seconds", [0, 0.001, 5])
def test_silence_has_no_speech(find, either, seconds):
    assert not len(find(silence(seconds), either))


def test_a_bad_recording_is_named(tmp_path):
    path = tmp_path / "call.wav"
    with pytest.raises(UsageError, match=r"call\.wav.*no such file"):
        find_speech(path, 0, None)
    path.write_text("not audio")
    with pytest.raises(UsageError, match=r"can't read .*call\.wav as audio"):
        find_speech(path, 0, None)
    soundfile.write(path, silence(1), RATE)
    with pytest.raises(UsageError, match="no channel 1"):
        find_speech(path, 1, None)


@pytest.mark.parametrize("inside", ["model.onnx", "onnx/model.onnx"])
def test_a_model_can_be_a_file_or_a_folder(tmp_path, inside):
    with pytest.raises(UsageError, match="has no onnx/model"):
        model_file(str(tmp_path))
    with pytest.raises(UsageError, match="does not exist"):
        model_file(inside)
    (file := tmp_path / inside).parent.mkdir(exist_ok=True)
    file.write_text("not a model")
    assert model_file(str(tmp_path)) == model_file(str(file)) == file
    with pytest.raises(UsageError, match="is not a voice-activity model"):
        VoiceActivityModel(file)


def without_hub(**variables):
    """Asks for the default model where the hub is a port of ours that refuses connections."""
    code = "from ihbench_async.audio.voice_activity import *; print(model_file(DEFAULT_MODEL))"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "no_proxy": "*"}
        return subprocess.run(
            [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
        )


@pytest.mark.usefixtures("model")
def test_a_cached_model_needs_no_hub():
    assert without_hub().stdout.strip() == str(model_file(DEFAULT_MODEL))


def test_a_hub_that_cannot_be_reached_is_not_tried_again(tmp_path):
    said = without_hub(HF_HUB_CACHE=str(tmp_path)).stderr
    assert f"UsageError: could not get the voice-activity model {DEFAULT_MODEL}" in said
    assert "Retrying" not in said
