"""How exactly, and at what cost, speech is found in a recording."""

import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import soxr

from bench.harness import note, target
from ihbench_async import load_dataset
from ihbench_async.audio.channel import Channel
from ihbench_async.audio.clip import AudioFormat, as_wav, decode, pcm_audio
from ihbench_async.audio.loudness import EnergyDetector
from ihbench_async.audio.voice_activity import (
    DEFAULT_MODEL,
    VoiceActivityModel,
    find_speech,
    model_file,
)
from ihbench_async.dataset.model import clip_paths

RATE = 24000
CALLS, TURNS, GAP_S = 20, 15, 2
SPEECH_DBFS = -20
# Over the 10 ms on the inner side of a cut, and under 4 kHz, since a phone line drops an "s".
VOICED_DBFS = -35
# Whether it is G.711, the noise at 15 dB under the speech, and the limit at p99 in ms.
LINES = {
    "clean": (False, None, 20),
    "G.711": (True, None, 20),
    "white noise": (False, "white", 80),
    "pink noise": (False, "pink", 80),
    "G.711, white noise": (True, "white", 80),
    "G.711, pink noise": (True, "pink", 80),
}


def dbfs(samples: np.ndarray) -> float:
    return 10 * np.log10(np.mean(samples**2) / 32768**2 + 1e-12)


def cut(clip: np.ndarray, chance: np.random.RandomState) -> np.ndarray:
    """At least 1 s of the clip, from one random voiced point to another."""
    narrow = soxr.resample(soxr.resample(clip, RATE, 8000), 8000, RATE)
    while True:
        start, end = sorted(chance.randint(min(len(clip), len(narrow)), size=2))
        turn, edge = narrow[start:end], RATE // 100
        if len(turn) >= RATE and min(dbfs(turn[:edge]), dbfs(turn[-edge:])) > VOICED_DBFS:
            return clip[start:end]


def call(clips: list, seed: int) -> tuple[np.ndarray, list[tuple[float, float]]]:
    """Cut turns with silence between them, and the times at which each starts and ends."""
    chance = np.random.RandomState(seed)
    samples, turns = np.zeros(GAP_S * RATE), []
    for index in chance.randint(len(clips), size=TURNS):
        turn = cut(clips[index], chance)
        turns.append((len(samples) / RATE, (len(samples) + len(turn)) / RATE))
        samples = np.concatenate([samples, turn, np.zeros(GAP_S * RATE)])
    return samples.clip(-32768, 32767), turns


def carried(samples: np.ndarray, phone: bool, noise: str | None) -> tuple[np.ndarray, int]:
    # A channel measures its ratio over the whole call, whose silences lower the level.
    snr_db = 15 + dbfs(samples) - SPEECH_DBFS if noise else None
    wav = as_wav(pcm_audio(samples.astype("<i2").tobytes(), RATE)).data
    heard = Channel(phone, snr_db, noise or "", 0).carry(wav, AudioFormat("pcm16"))
    return np.frombuffer(heard.data, "<i2"), heard.rate


def errors_ms(spans: list, start_s: float, end_s: float) -> tuple[float, float]:
    near = [s for s in spans if s.end_s > start_s - GAP_S / 2 and s.start_s < end_s + GAP_S / 2]
    if not near:
        return 1000 * (end_s - start_s), 1000 * (end_s - start_s)
    return 1000 * abs(near[0].start_s - start_s), 1000 * abs(near[-1].end_s - end_s)


def detector_us(samples: np.ndarray, rate: int) -> float:
    frames = [samples[at : at + rate // 50].tobytes() for at in range(0, len(samples), rate // 50)]
    detector, started = EnergyDetector(rate), time.process_time()
    for frame in frames:
        detector.hear(frame)
    return 1e6 * (time.process_time() - started) / len(frames)


def sample_clips() -> list[np.ndarray]:
    paths = clip_paths(load_dataset("sample")).values()
    audio = [decode(path, AudioFormat("pcm16", RATE)) for path in paths]
    clips = [np.frombuffer(each.data, "<i2").astype(float) for each in audio if each.seconds > 2]
    return [clip * 10 ** ((SPEECH_DBFS - dbfs(clip)) / 20) for clip in clips]


def speech_edges() -> list[bool]:
    """The edges that are found in the sample's clips, cut at random voiced points, on each line."""
    model, clips, met = VoiceActivityModel(model_file(DEFAULT_MODEL)), sample_clips(), []
    for name, (phone, noise, limit_ms) in LINES.items():
        errors, audio_s, speech_s, model_s, energy_s = [], 0, 0, 0, 0
        for seed in range(CALLS):
            samples, turns = call(clips, seed)
            heard, rate = carried(samples, phone, noise)
            with tempfile.TemporaryDirectory() as folder:
                soundfile.write(path := Path(folder, "call.wav"), heard, rate)
                started = time.process_time()
                find_speech(path, 0, None)
                between = time.process_time()
                spans = find_speech(path, 0, model)
                model_s += time.process_time() - between
                energy_s += between - started
            errors += [errors_ms(spans, *turn) for turn in turns]
            audio_s += len(heard) / rate
            speech_s += sum(end - start for start, end in turns)
        p99, most = np.percentile(errors, 99, axis=0), np.max(errors)
        figure = f"starts {p99[0]:.0f} ms, ends {p99[1]:.0f} ms; the worst is {most:.0f} ms"
        met.append(target(f"{name}, p99 within {limit_ms} ms", figure, p99.max() <= limit_ms))
        note(
            f"{len(errors)} turns in {speech_s / audio_s:.0%} of the time; real-time factor "
            f"{model_s / audio_s:.4f}, or {energy_s / audio_s:.4f} with no model; "
            f"{detector_us(heard, rate):.1f} µs a frame during a call"
        )
    return met
