import numpy as np
import pytest

from ihbench_async.audio.clip import pcm_audio
from ihbench_async.backends.local.clips import pieces
from tests.local.calls import RATE, tone


@pytest.mark.parametrize("seconds", [0.1, 30, 30.01, 61, 95])
def test_pieces_fit_the_window_and_add_up_to_the_clip(seconds):
    clip = tone(seconds)
    split = pieces(clip, 30)
    assert all(min(seconds, 1) * RATE <= len(piece) <= 30 * RATE for piece in split)
    assert np.array_equal(np.concatenate(split), pieces(clip, None)[0])


def test_a_long_clip_is_split_in_a_pause():
    first, _ = pieces(pcm_audio(tone(27).data + bytes(RATE) + tone(10).data, RATE), 30)
    assert 27 < len(first) / RATE < 27.5
