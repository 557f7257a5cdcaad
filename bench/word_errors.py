"""python -m bench.word_errors [WHISPER]: how much harder each line makes the sample to hear."""

import sys

import anyio
import jiwer
import transformers

from ihbench_async import load_dataset
from ihbench_async.audio.channel import channel_of
from ihbench_async.audio.clip import convert
from ihbench_async.backends.local.whisper import LocalWhisper
from ihbench_async.concurrency import gather
from ihbench_async.config.loading import load_model_config
from ihbench_async.dataset.model import clip_paths

PHONE = {"channel": "phone"}
LINES = {
    "clean": {},
    "phone": PHONE,
    "phone, pink noise at 15 dB": PHONE | {"noise_snr_db": 15},
    "phone, pink noise at 5 dB": PHONE | {"noise_snr_db": 5},
    "phone, 5% of packets lost": PHONE | {"packet_loss": 0.05},
}


async def main(model: str = "openai/whisper-base") -> None:
    dataset = load_dataset("sample")
    messages = {each.id: each.messages for each in dataset.conversations}
    clips = clip_paths(dataset)
    plain = transformers.WhisperTokenizer.from_pretrained(model).normalize
    said = [plain(messages[id][index].text) for id, index in clips]
    print(f"{model}: {len(clips)} clips, {len(' '.join(said).split())} words")
    config = load_model_config("local-cpu", transcriber={"model": model, "language": "en"})
    whisper = LocalWhisper(config, config.transcriber)
    async with whisper.open() as transcribe:
        for name, keys in LINES.items():
            channel = channel_of(load_model_config("local-cpu", **keys))
            decode = channel.carry if channel else convert
            audio = [decode(path.read_bytes(), whisper.audio_format) for path in clips.values()]
            heard = await gather(lambda each=each: transcribe(each) for each in audio)
            # Over all clips at once: a filler alone is normalised to no words.
            rate = jiwer.wer(" ".join(said), " ".join(map(plain, heard)))
            print(f"  {name}: {rate:.1%}", flush=True)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
