"""Voice every clip that the package ships, with Piper.

They are the sample dataset's user turns, the two connectivity-check clips, a live caller's
greeting (`hello`), and the speech of the simulator's duplex agents (`agent`).

Piper is GPL-licensed and is not a dependency of the package, so give it an environment of its own:

    python -m venv .venv-voice
    .venv-voice/bin/pip install piper-tts==1.8.0 huggingface_hub soundfile soxr
    .venv-voice/bin/python scripts/voice_sample.py                         # every clip
    .venv-voice/bin/python scripts/voice_sample.py clinic-refill/5 secret  # only these

The voices are downloaded from the Hugging Face Hub on first use. Piper samples noise, so a clip
differs from run to run: make one again if it comes out unclear.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperConfig, PiperVoice

PACKAGE = Path(__file__).resolve().parents[1] / "ihbench_async"
SAMPLE = PACKAGE / "dataset" / "sample"
CHECK_CLIPS = PACKAGE / "diagnostics" / "check_clips"
HELLO = PACKAGE / "engine" / "live" / "hello.ogg"
AGENT_SPEECH = PACKAGE / "simulator" / "duplex" / "answer.ogg"  # its words are in answer.txt

VOICE_REPO = "rhasspy/piper-voices"
LJSPEECH = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
JOHN = "en/en_US/john/medium/en_US-john-medium"
CORI = "en/en_GB/cori/high/en_GB-cori-high"
VOICES = {
    "clinic-refill": LJSPEECH,
    "flight-rebook": JOHN,
    "card-dispute": CORI,
    "broadband-move": JOHN,
    "blender-return": LJSPEECH,
    "parking-permit": CORI,
}
CHECK_TEXTS = {
    "secret": "Please remember this. My code word is pineapple.",
    "question": "What is my code word?",
}

RATE = 16_000
PAUSE_S = 0.1  # silence on each side of a sentence
GAIN = 0.8  # Piper normalises to full scale, which would clip after resampling and encoding
COMPRESSION_LEVEL = 0.93  # about 24 kbit/s
FRAME = RATE // 100
QUIET_DB = -16  # against the whole clip's level
KEPT_QUIET_FRAMES = 1
MIN_CLIP_S = 0.3
MAX_INTERRUPTIONS_S = 24.0  # per conversation: the demo streams these turns in real time
MAX_TOTAL_BYTES = 1_500_000


@dataclass(frozen=True)
class Clip:
    name: str
    text: str
    voice: str
    path: Path
    interrupts: str | None = None  # the conversation's id, on an interrupting turn
    unbroken: bool = False


def planned_clips() -> Iterator[Clip]:
    with (SAMPLE / "conversations.jsonl").open(encoding="utf-8") as lines:
        conversations = [json.loads(line) for line in lines]
    for conversation in conversations:
        slug = conversation["id"]
        if slug not in VOICES:
            sys.exit(f"{slug} has no voice: add it to VOICES")
        for index, message in enumerate(conversation["conversation_history"]):
            if message["role"] == "user":
                yield Clip(
                    name=f"{slug}/{index}",
                    text=message["content"],
                    voice=VOICES[slug],
                    path=SAMPLE / "audio" / slug / f"{index}.ogg",
                    interrupts=slug if "interruption_spec" in message else None,
                )
    for name, text in CHECK_TEXTS.items():
        yield Clip(name, text, LJSPEECH, CHECK_CLIPS / f"{name}.ogg")
    yield Clip("hello", "Hello, is anyone there?", JOHN, HELLO)
    words = AGENT_SPEECH.with_suffix(".txt").read_text(encoding="utf-8").strip()
    yield Clip("agent", words, LJSPEECH, AGENT_SPEECH, unbroken=True)


@cache
def load_voice(voice: str, threads: int) -> PiperVoice:
    # PiperVoice.load has no way to set the thread count.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = hf_hub_download(VOICE_REPO, f"{voice}.onnx")
    config = Path(hf_hub_download(VOICE_REPO, f"{voice}.onnx.json"))
    return PiperVoice(
        session=onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]),
        config=PiperConfig.from_dict(json.loads(config.read_text(encoding="utf-8"))),
    )


def without_pauses(samples: np.ndarray) -> np.ndarray:
    """Speech that is audible throughout, so that wherever it is cut, the cut can be timed."""
    frames = samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)
    # A telephone loses most of an "s", so only what it carries counts.
    by_phone = soxr.resample(frames.ravel(), RATE, RATE // 2).reshape(len(frames), -1)
    power = np.mean(by_phone**2, axis=1)
    loud = np.flatnonzero(power > power.mean() * 10 ** (QUIET_DB / 10))
    kept = np.unique(loud[:, None] + np.arange(KEPT_QUIET_FRAMES + 1))
    kept = kept[kept <= loud[-1]]
    # Soft sounds are raised too, which halves each frame's distance in decibels from the mean.
    gains = np.minimum((power.mean() / power[kept]) ** 0.25, 2)
    places = np.arange(len(kept) * FRAME) / FRAME - 0.5
    level = frames[kept].ravel() * np.interp(places, np.arange(len(kept)), gains)
    return level * GAIN / np.abs(level).max()


def write_clip(clip: Clip, threads: int) -> None:
    voice = load_voice(clip.voice, threads)
    rate = voice.config.sample_rate
    pause = round(PAUSE_S * rate)
    sentences = [np.pad(chunk.audio_float_array, pause) for chunk in voice.synthesize(clip.text)]
    samples = soxr.resample(np.concatenate(sentences) * GAIN, rate, RATE)
    if clip.unbroken:
        samples = without_pauses(samples)
    clip.path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(
        clip.path, samples, RATE, format="OGG", subtype="OPUS", compression_level=COMPRESSION_LEVEL
    )


def broken_limits(clips: list[Clip]) -> Iterator[str]:
    interruptions = dict.fromkeys(VOICES, 0.0)
    size = 0
    for clip in clips:
        if not clip.path.exists():
            yield f"{clip.name} is missing"
            continue
        size += clip.path.stat().st_size
        seconds = soundfile.info(clip.path).duration
        if seconds < MIN_CLIP_S:
            yield f"{clip.name} lasts {seconds:.2f} s, under {MIN_CLIP_S} s"
        if clip.interrupts:
            interruptions[clip.interrupts] += seconds
    for slug, seconds in interruptions.items():
        if seconds >= MAX_INTERRUPTIONS_S:
            yield f"{slug} has {seconds:.1f} s of interruptions, limit {MAX_INTERRUPTIONS_S} s"
    if size >= MAX_TOTAL_BYTES:
        yield f"the clips take {size:,} bytes, limit {MAX_TOTAL_BYTES:,}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="clips to make (default: all)")
    parser.add_argument("--threads", type=int, default=1, help="synthesis threads (default: 1)")
    args = parser.parse_args()

    clips = list(planned_clips())
    if unknown := set(args.names) - {clip.name for clip in clips}:
        parser.error(f"no such clip: {', '.join(sorted(unknown))}")
    for clip in clips:
        if not args.names or clip.name in args.names:
            write_clip(clip, args.threads)
            print(f"{clip.name}: {clip.text}")
    if problems := list(broken_limits(clips)):
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
