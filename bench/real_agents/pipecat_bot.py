"""A Pipecat phone bot. Its Twilio Media Streams socket is /ws, and its webhook is /voice."""

import argparse
from functools import cache

import aiohttp
import uvicorn
from fastapi import FastAPI, Request, Response, WebSocket
from faster_whisper import WhisperModel
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.runner.utils import parse_telephony_websocket
from pipecat.serializers.twilio import TwilioFrameSerializer
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.piper.tts import PiperHttpTTSService
from pipecat.services.whisper.stt import WhisperSTTService
from pipecat.transports.websocket.fastapi import FastAPIWebsocketParams, FastAPIWebsocketTransport
from pipecat.turns.user_start import MinWordsUserTurnStartStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.workers.runner import WorkerRunner

from bench.real_agents.models import VOICE, WHISPER, decode_greedily

app = FastAPI()


@cache
def whisper() -> WhisperModel:
    return WhisperModel(str(WHISPER), device="cpu")


class SharedWhisper(WhisperSTTService):
    """Pipecat would load the model again for each call, while the caller is speaking."""

    def _load(self) -> None:
        self._model = whisper()


@app.api_route("/voice", methods=["GET", "POST"])
async def webhook(request: Request) -> Response:
    stream = f'<Stream url="{request.url_for("take_call")}"/>'
    return Response(f"<Response><Connect>{stream}</Connect></Response>", media_type="text/xml")


@app.websocket("/ws")
async def take_call(socket: WebSocket) -> None:
    await socket.accept()
    transport = await twilio_transport(socket)
    runner = WorkerRunner(handle_sigint=False)

    @transport.event_handler("on_client_disconnected")
    async def hang_up(*_: object) -> None:
        await runner.cancel()

    async with aiohttp.ClientSession() as http:
        # Whisper takes 16 kHz. The serializer converts from and to the line's 8 kHz.
        rates = PipelineParams(audio_in_sample_rate=16_000, audio_out_sample_rate=8_000)
        stages = pipeline(transport, http, app.state.flags)
        await runner.add_workers(PipelineWorker(stages, params=rates))
        await runner.run()


async def twilio_transport(socket: WebSocket) -> FastAPIWebsocketTransport:
    _, start = await parse_telephony_websocket(socket)
    # Hanging up would go through Twilio's own REST API.
    serializer = TwilioFrameSerializer(
        start["stream_id"], params=TwilioFrameSerializer.InputParams(auto_hang_up=False)
    )
    params = FastAPIWebsocketParams(
        serializer=serializer, audio_in_enabled=True, audio_out_enabled=True
    )
    return FastAPIWebsocketTransport(socket, params)


def pipeline(
    transport: FastAPIWebsocketTransport, http: aiohttp.ClientSession, flags: argparse.Namespace
) -> Pipeline:
    turn_taking = LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer())
    if flags.min_words:
        enough_words = MinWordsUserTurnStartStrategy(min_words=flags.min_words)
        turn_taking.user_turn_strategies = UserTurnStrategies(start=[enough_words])
    history = LLMContextAggregatorPair(LLMContext(), user_params=turn_taking)
    # By default Pipecat would drop a lone "Hello?", which whisper-tiny doubts is speech.
    hearing = SharedWhisper.Settings(model=WHISPER.name, no_speech_prob=1.0)
    return Pipeline(
        [
            transport.input(),
            SharedWhisper(settings=hearing),
            history.user(),
            OpenAILLMService(base_url=flags.llm_url, api_key="none"),
            PiperHttpTTSService(
                base_url=f"{flags.tts_url}/audio/speech",
                aiohttp_session=http,
                settings=PiperHttpTTSService.Settings(voice=VOICE.stem),
            ),
            transport.output(),
            history.assistant(),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--llm-url", required=True, help="The LLM's base URL, ending in /v1.")
    parser.add_argument("--tts-url", required=True, help="Piper's base URL, ending in /v1.")
    parser.add_argument("--min-words", type=int, help="How many words it takes to interrupt.")
    app.state.flags = parser.parse_args()
    decode_greedily()
    whisper()
    uvicorn.run(app, host="127.0.0.1", port=app.state.flags.port)


if __name__ == "__main__":
    main()
