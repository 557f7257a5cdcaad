import pytest
from websockets.frames import Frame, Opcode
from websockets.protocol import SERVER, Protocol

from ihbench_async.backends.realtime.socket_link import masked_frame


@pytest.mark.parametrize("size", [0, 125, 126, 2**16 - 1, 2**16])
def test_our_frames_are_the_librarys_own_but_for_their_masks(size):
    payload = bytes(each % 251 for each in range(size))
    frames = [masked_frame(0x82, payload) for _ in range(3)]
    server = Protocol(SERVER)
    server.receive_data(b"".join(frames))
    assert server.events_received() == [Frame(Opcode.BINARY, payload)] * 3
    assert len(frames[0]) == len(Frame(Opcode.BINARY, payload).serialize(mask=True))
    assert len({*frames}) > 1
