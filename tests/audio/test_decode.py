import io

import numpy as np
import pytest
import soundfile

from ihbench_async.audio.cache import inspect_clips
from ihbench_async.audio.clip import AudioFormat, decode
from ihbench_async.errors import DataError
from tests.support import tone


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "channels"),
    [
        ("a.wav", 16_000, "PCM_16", 1),
        ("a.wav", 8_000, "PCM_U8", 1),
        ("a.wav", 44_100, "PCM_24", 2),
        ("a.wav", 48_000, "PCM_32", 2),
        ("a.wav", 22_050, "FLOAT", 1),
        ("a.flac", 44_100, "PCM_16", 2),
        ("a.ogg", 48_000, "OPUS", 1),
        ("a.ogg", 22_050, "VORBIS", 2),
        ("a.mp3", 44_100, "MPEG_LAYER_III", 1),
    ],
)
def test_any_clip_keeps_its_length_pitch_and_level(tmp_path, name, rate, subtype, channels):
    soundfile.write(tmp_path / name, np.tile(tone(1, 440, rate), (channels, 1)).T, rate, subtype)
    audio = decode(tmp_path / name, AudioFormat("pcm16", 24_000))
    samples = np.frombuffer(audio.data, "<i2") / 32768
    assert (len(samples), audio.seconds) == (24_000, 1)
    assert np.abs(np.fft.rfft(samples)).argmax() == 440
    assert samples.std() == pytest.approx(0.3 / 2**0.5, rel=0.1)
    wav = soundfile.info(io.BytesIO(decode(tmp_path / name, AudioFormat("wav")).data))
    assert (wav.format, wav.subtype, wav.channels, wav.samplerate) == ("WAV", "PCM_16", 1, rate)


def test_a_clip_that_is_already_in_form_is_untouched(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", tone(1), 16_000)
    assert decode(path, AudioFormat("wav")).data == path.read_bytes()
    assert decode(path, AudioFormat("pcm16", 16_000)).data == path.read_bytes()[44:]


def test_loud_audio_is_clipped_and_does_not_wrap(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.full(4000, 1.5), 16_000, "FLOAT")
    assert set(np.frombuffer(decode(path, AudioFormat("pcm16")).data, "<i2")) == {32767}


def test_every_bad_clip_is_named_at_once(tmp_path):
    soundfile.write(tmp_path / "good.wav", tone(1), 16_000)
    good = (tmp_path / "good.wav").read_bytes()
    (tmp_path / "streamed.wav").write_bytes(good[:40] + b"\xff" * 4 + good[44:])
    (tmp_path / "cut.wav").write_bytes(good[:9000])
    (tmp_path / "text.wav").write_text("not audio")
    soundfile.write(tmp_path / "empty.wav", [], 16_000)
    names = ["good", "streamed", "cut", "text", "empty", "absent"]
    with pytest.raises(DataError) as error:
        inspect_clips({name: tmp_path / f"{name}.wav" for name in names})
    assert [fault.split(".wav: ")[1][:7] for fault in error.value.faults] == [
        "cut off",
        "not rea",
        "holds n",
        "No such",
    ]


@pytest.mark.parametrize("size", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_streamed_wav_that_states_no_length_is_read_whole(tmp_path, size):
    soundfile.write(path := tmp_path / "a.wav", tone(1), 16_000)
    clean, stated = path.read_bytes(), size.to_bytes(4, "little")
    path.write_bytes(clean[:4] + stated + clean[8:40] + stated + clean[44:])
    assert inspect_clips({0: path})[0].seconds == 1
    assert decode(path, AudioFormat("wav")).data == clean


@pytest.mark.parametrize(("right", "warned"), [(1, False), (-1, True)])
def test_a_clip_that_is_silent_once_mixed_down_gets_a_warning(tmp_path, caplog, right, warned):
    soundfile.write(path := tmp_path / "a.wav", np.stack([tone(1), right * tone(1)], 1), 16_000)
    inspect_clips({0: path})
    assert ("will hear nothing in" in caplog.text) is warned
