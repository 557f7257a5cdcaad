"""On a virtual clock."""

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ihbench_async.audio.clip import pcm_audio
from ihbench_async.audio.pacer import Pacer
from tests.virtual_time import run_virtual


def stream(pcm, rate=16_000, chunk_ms=20, stalls=()):
    pacer, sent = Pacer(chunk_ms), []

    async def send(chunk):
        if len(sent) in stalls:
            await anyio.sleep(0.05)
        sent.append((anyio.current_time(), chunk))

    run_virtual(pacer.stream, pcm_audio(pcm, rate), send)
    return pacer, [time for time, _ in sent], [chunk for _, chunk in sent]


def test_a_chunk_leaves_when_its_audio_has_ended_and_the_last_at_the_clips_end():
    pacer, times, _ = stream(bytes(2 * 800))
    assert times == pytest.approx([0.02, 0.04, 0.05], abs=1e-5)
    assert pacer.speech_ended_at == pytest.approx(0.05, abs=1e-5)


def test_a_late_chunk_is_measured_and_does_not_shift_the_rest():
    pacer, times, _ = stream(bytes(2 * 16_000 * 10), stalls=[3])
    assert times[3:7] == pytest.approx([0.13, 0.13, 0.13, 0.14], abs=1e-5)
    assert times[-1] == pytest.approx(10, abs=1e-5)
    assert (pacer.lateness().p99_s, pacer.lateness().max_s) == pytest.approx((0, 0.05), abs=1e-5)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 30_000), st.sampled_from([16_000, 22_050, 24_000]), st.integers(5, 500))
def test_the_chunks_are_whole_samples_that_add_up_to_the_clip(samples, rate, chunk_ms):
    pcm = bytes(range(250)) * (samples // 125 + 1)
    _, times, chunks = stream(pcm[: 2 * samples], rate, chunk_ms)
    assert b"".join(chunks) == pcm[: 2 * samples]
    assert all(len(chunk) % 2 == 0 for chunk in chunks)
    assert times[-1] == pytest.approx(samples / rate, abs=1e-4)
