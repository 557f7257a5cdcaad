"""Hugging Face's speech-to-speech server. Its OpenAI Realtime socket is /v1/realtime."""

import argparse
import sys
from importlib.metadata import distribution

import nltk
import torch

from bench.real_agents.models import WHISPER, decode_greedily


def prevent_downloads() -> None:
    """As shipped, the server fetches NLTK's data and Silero's repository when it starts."""

    def silero_from_its_wheel(*_: object, **__: object) -> tuple[torch.nn.Module, None]:
        weights = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit")
        return torch.jit.load(str(weights)), None

    torch.hub.load = silero_from_its_wheel
    nltk.download = lambda _package: False
    nltk.sent_tokenize = nltk.PunktSentenceTokenizer().tokenize  # untrained, so it needs no data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--llm-url", required=True, help="The LLM's base URL, ending in /v1.")
    parser.add_argument("--tts-url", required=True, help="Piper's base URL, ending in /v1.")
    flags = parser.parse_args()
    settings = {
        "host": "127.0.0.1",
        "port": flags.port,
        "num_pipelines": 2,  # the last call's pipeline may still be draining when the next dials
        "smart_turn": False,  # its model would be one more download
        "enable_live_transcription": False,  # it would run Whisper twice a second
        "stt": "faster-whisper",
        "faster_whisper_stt_model_name": WHISPER,
        "faster_whisper_stt_device": "cpu",
        "llm_backend": "chat-completions",
        "model_name": "fixed-answers",
        "responses_api_base_url": flags.llm_url,
        "responses_api_api_key": "none",
        "tts": "openai",
        "openai_tts_base_url": flags.tts_url,
        "openai_tts_api_key": "none",
        "openai_tts_response_format": "wav",
    }
    sys.argv[1:] = ["serve", *(f"--{name}={value}" for name, value in settings.items())]
    prevent_downloads()
    decode_greedily()
    from speech_to_speech import cli

    cli.main()


if __name__ == "__main__":
    main()
