from types import SimpleNamespace

import pytest

from ihbench_async.simulator import streams
from ihbench_async.simulator.audio import pcm_at


@pytest.fixture
def stream(monkeypatch):
    """Time 20 ms chunks that arrive at the given moments."""

    def time_chunks(arrivals):
        monkeypatch.setattr(streams, "time", SimpleNamespace(perf_counter=iter(arrivals).__next__))
        buffer = streams.AudioBuffer()
        for _ in arrivals:
            buffer.append(bytes(960), pcm_at(24_000))
        return buffer.timing()

    return time_chunks


def test_lateness_is_measured_against_the_most_punctual_chunk(stream):
    turn = stream([5.002, 5.020, 5.047, 5.062])
    assert turn.lateness_ms.tolist() == pytest.approx([2, 0, 7, 2], abs=1e-3)
    assert turn.rate == pytest.approx(1)


def test_totals_give_the_rate_and_the_percentiles(stream):
    totals = streams.StreamTotals()
    totals.add(stream([n * 0.02 + 0.01 * (n == 50) for n in range(200)]))
    summary = totals.summary()
    assert summary["rate"] == pytest.approx(1)
    assert summary["lateness_ms"] == {"p50": 0.05, "p99": 0.05, "max": 10.0}
