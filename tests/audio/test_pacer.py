"""On a virtual clock."""

from contextlib import suppress

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ihbench_async.audio.clip import pcm_audio
from ihbench_async.audio.pacing import Pacer, chunk_timer, percentile
from tests.virtual_time import run_virtual


def stream(pcm, rate=16_000, chunk_ms=20, stalled=(0, 0)):
    pacer, sent = Pacer(chunk_ms), []

    def send(chunk):
        if stalled[0] <= anyio.current_time() < stalled[1]:
            return False
        sent.append((anyio.current_time(), chunk))
        return True

    run_virtual(pacer.stream, pcm_audio(pcm, rate), send)
    return pacer, [time for time, _ in sent], [chunk for _, chunk in sent]


def test_a_chunk_leaves_when_its_audio_has_ended_and_the_last_at_the_clips_end():
    pacer, times, _ = stream(bytes(2 * 800))
    assert times == pytest.approx([0.02, 0.04, 0.05], abs=1e-5)
    assert pacer.speech_ended_at == pytest.approx(0.05, abs=1e-5)


def test_a_late_chunk_is_measured_and_does_not_shift_the_rest():
    pacer, times, _ = stream(bytes(2 * 16_000 * 10), stalled=(0.07, 0.129))
    assert times[3:7] == pytest.approx([0.13, 0.13, 0.13, 0.14], abs=1e-5)
    assert times[-1] == pytest.approx(10, abs=1e-5)
    assert (percentile(pacer.late_s, 0.99), max(pacer.late_s)) == pytest.approx((0, 0.05), abs=1e-5)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 30_000), st.sampled_from([16_000, 22_050, 24_000]), st.integers(5, 500))
def test_the_chunks_are_whole_samples_that_add_up_to_the_clip(samples, rate, chunk_ms):
    pcm = bytes(range(250)) * (samples // 125 + 1)
    _, times, chunks = stream(pcm[: 2 * samples], rate, chunk_ms)
    assert b"".join(chunks) == pcm[: 2 * samples]
    assert all(len(chunk) % 2 == 0 for chunk in chunks)
    assert times[-1] == pytest.approx(samples / rate, abs=1e-4)


def test_streams_keep_their_own_time_when_one_fails_or_is_cancelled():
    sent = {"whole": [], "cancelled": [], "failed": []}

    async def play(name, delay_s, within_s):
        def send(chunk):
            sent[name].append(anyio.current_time())
            if name == "failed":
                raise ConnectionError
            return True

        await anyio.sleep(delay_s)
        with anyio.move_on_after(within_s), suppress(ConnectionError):
            await Pacer(20).stream(pcm_audio(bytes(2 * 960), 16_000), send)

    async def scenario():
        async with anyio.create_task_group() as tasks:
            for stream in [("whole", 0.005, 1), ("cancelled", 0, 0.03), ("failed", 0.01, 1)]:
                tasks.start_soon(play, *stream)

    run_virtual(scenario)
    rounded = {name: [round(time, 4) for time in times] for name, times in sent.items()}
    assert rounded == {"whole": [0.025, 0.045, 0.065], "cancelled": [0.02], "failed": [0.03]}


@pytest.mark.parametrize(("playing", "spacing_s"), [(True, 0.001), (False, 0)])
def test_heavy_work_is_spaced_out_only_while_audio_plays(playing, spacing_s):
    started = []

    async def heavy():
        await chunk_timer().wait_for_gap()
        started.append(anyio.current_time())

    async def scenario():
        async with anyio.create_task_group() as tasks:
            if playing:
                tasks.start_soon(Pacer(20).stream, pcm_audio(bytes(9600), 16_000), bool)
            for _ in range(3):
                tasks.start_soon(heavy)

    run_virtual(scenario)
    assert started == pytest.approx([spacing_s, 2 * spacing_s, 3 * spacing_s], abs=1e-5)


def test_an_older_session_finishes_its_uploads_first_and_a_cancelled_one_holds_nobody_up():
    order = []

    async def upload(rank, time_limit_s):
        with anyio.move_on_after(time_limit_s):
            for _ in range(3):
                await chunk_timer().wait_for_gap(rank=rank)
                order.append(rank)

    async def scenario():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(Pacer(20).stream, pcm_audio(bytes(9600), 16_000), bool)
            for rank, time_limit_s in enumerate([0.0005, 1, 1, 0.0005, 1]):
                tasks.start_soon(upload, rank, time_limit_s)

    run_virtual(scenario)
    assert order == [1, 2] * 3 + [4] * 3
