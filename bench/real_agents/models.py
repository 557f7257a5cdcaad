"""The speech models that the agents use. They are kept inside the agent's own environment.

python -m bench.real_agents.models fetches them, once.
"""

import os
import sys
from functools import partialmethod
from pathlib import Path

FOLDER = Path(sys.prefix) / "models"
WHISPER = FOLDER / "whisper-tiny"
VOICE_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
VOICE = FOLDER / VOICE_FILE
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "OTEL_SDK_DISABLED": "true",
}


def decode_greedily() -> None:
    """On one core, Whisper's beam search and retries can outlast the caller's patience."""
    from faster_whisper import WhisperModel

    WhisperModel.transcribe = partialmethod(
        WhisperModel.transcribe, beam_size=1, temperature=0, max_new_tokens=64
    )


def fetch() -> None:
    os.environ.update(NO_TELEMETRY)  # before the libraries are imported, which is when they look
    from ctranslate2.converters import TransformersConverter
    from huggingface_hub import hf_hub_download

    for file in (VOICE_FILE, f"{VOICE_FILE}.json"):
        hf_hub_download("rhasspy/piper-voices", file, local_dir=FOLDER)
    # Both agents run Whisper on CTranslate2, which has a format of its own.
    whisper = TransformersConverter("openai/whisper-tiny", copy_files=["tokenizer.json"])
    whisper.convert(str(WHISPER), quantization="int8", force=True)


if __name__ == "__main__":
    fetch()
