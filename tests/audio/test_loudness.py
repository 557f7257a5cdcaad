import base64
import functools
import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

import ihbench_async
from ihbench_async.audio.channel import g711_decode
from ihbench_async.audio.clip import AudioFormat, decode, pcm_audio
from ihbench_async.audio.loudness import EnergyDetector, runs, voiced_part

CLIPS = Path(ihbench_async.__file__).parent / "dataset" / "sample" / "audio" / "card-dispute"
RATE, FRAME, LEVEL = 8000, 160, 3000


def pcm(samples):
    return samples.clip(-32768, 32767).astype("<i2")


@functools.cache
def speech(rate=RATE):
    clips = [decode(path, AudioFormat("pcm16", rate)).data for path in sorted(CLIPS.iterdir())]
    samples = np.frombuffer(b"".join(clips), "<i2")
    return samples * (LEVEL / samples.std())


def pauseless(seconds, rate=RATE):
    samples, size = speech(rate), rate // 50
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    return np.resize(frames[frames.std(axis=1) > LEVEL / 8], round(seconds * rate))


def noise(seconds):
    return np.random.RandomState(0).normal(0, LEVEL / 10 ** (15 / 20), round(seconds * RATE))


def hear(detector, sound):
    data = sound if isinstance(sound, bytes) else pcm(sound).tobytes()
    starts = range(0, len(data) - 2 * FRAME + 1, 2 * FRAME)
    return np.array([detector.hear(data[at : at + 2 * FRAME]) for at in starts])


def longest_run(flags):
    return max((end - start for start, end in runs(flags)), default=0)


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
def test_the_voiced_part_leaves_out_the_silence_around_it(rate):
    part = voiced_part(pcm(np.pad(pauseless(1, rate), rate // 2)), rate)
    assert (part.start / rate, part.stop / rate) == pytest.approx((0.5, 1.5), abs=0.011)


def test_a_clip_that_is_all_speech_stays_whole():
    assert voiced_part(pcm(pauseless(1)[800:4840]), RATE) == slice(0, 4040)


@pytest.mark.parametrize("samples", [[], [0] * 8000, [3, -3] * 4000])
def test_silence_has_no_voiced_part(samples):
    assert voiced_part(np.array(samples, np.int16), RATE) == slice(0, 0)


@pytest.mark.parametrize("sends_silence", [True, False])
def test_each_turn_is_heard_from_its_start(sends_silence):
    detector = EnergyDetector(RATE)
    for turn in np.split(pauseless(6), 3):
        voiced = hear(detector, turn)
        assert voiced[:5].any()
        assert voiced.mean() > 0.85
        for _ in range(100):
            assert not (
                detector.hear(bytes(2 * FRAME)) if sends_silence else detector.hear_nothing()
            )


def test_half_a_minute_without_a_pause_does_not_become_the_floor():
    assert longest_run(~hear(EnergyDetector(RATE), pauseless(30))) < 10


def test_noise_from_the_first_frame_is_never_voiced():
    voiced = hear(EnergyDetector(RATE), np.pad(pauseless(2), 2 * RATE) + noise(6))
    assert not voiced[:100].any()
    assert voiced[100:200].mean() > 0.6
    assert not voiced[200:].any()


def test_noise_that_came_with_the_speech_is_soon_learnt():
    voiced = hear(EnergyDetector(RATE), np.pad(pauseless(2), (0, 2 * RATE)) + noise(4))
    assert voiced[:100].mean() > 0.6
    assert not voiced[120:].any()


@pytest.mark.parametrize("ticks", [1, 5, 200])
def test_noise_after_a_gap_is_still_noise(ticks):
    detector = EnergyDetector(RATE)
    hear(detector, noise(1))
    for _ in range(ticks):
        detector.hear_nothing()
    assert not hear(detector, noise(1)).any()


def test_a_hum_is_voiced_for_only_a_second():
    hum = 1000 * np.sin(2 * np.pi * 120 * np.arange(3 * RATE) / RATE)
    assert not hear(EnergyDetector(RATE), hum)[51:].any()


def encoded(samples, subtype):
    content = io.BytesIO()
    soundfile.write(content, samples, RATE, subtype, format="RAW")
    return content.getvalue()


MISREAD = {
    "PCM16 as mu-law": lambda samples: g711_decode(pcm_audio(samples.tobytes(), RATE)).data,
    "mu-law": lambda samples: encoded(samples, "ULAW"),
    "A-law": lambda samples: encoded(samples, "ALAW"),
    "float32": lambda samples: (samples / 32768).astype("<f4").tobytes(),
    "base64": lambda samples: base64.b64encode(samples.tobytes()),
    "byte-swapped": lambda samples: samples.byteswap().tobytes(),
}


@pytest.mark.parametrize("misread", MISREAD)
@pytest.mark.parametrize("start_s", range(0, 40, 8))
def test_the_wrong_encoding_is_noticed(misread, start_s):
    detector, data = EnergyDetector(RATE), MISREAD[misread](pcm(speech()[start_s * RATE :]))
    hear(detector, data[:RATE])
    assert not detector.is_garbled
    hear(detector, data[RATE : 10 * RATE])
    assert detector.is_garbled


@pytest.mark.parametrize("gain", [0.1, 1, 8, 100])
@pytest.mark.parametrize("noisy", [False, True])
def test_speech_is_never_garbled(gain, noisy):
    detector = EnergyDetector(RATE)
    hear(detector, gain * (speech()[: 10 * RATE] + noisy * noise(10)))
    assert not detector.is_garbled


def test_speech_with_no_pause_is_found_to_its_cut_in_noise():
    path = Path(ihbench_async.__file__).parent / "simulator" / "duplex" / "answer.ogg"
    voice = np.frombuffer(decode(path, AudioFormat("pcm16", RATE)).data, "<i2")
    voice, errors = voice * (LEVEL / voice.std()), []
    for cut in range(2 * RATE, 5 * RATE, RATE // 25):
        line = noise(2 + cut / RATE + 2)
        line[2 * RATE : 2 * RATE + cut] += voice[:cut]
        errors.append(abs(voiced_part(pcm(line), RATE).stop - 2 * RATE - cut) / RATE)
    assert max(errors) <= 0.04
