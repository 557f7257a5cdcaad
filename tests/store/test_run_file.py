import errno
import io
from contextlib import closing

import pytest

from ihbench_async import UsageError
from ihbench_async.store.manifest import describe_run
from ihbench_async.store.resume import resume
from ihbench_async.store.rows import key_of
from ihbench_async.store.run_file import RunFile, locked
from tests.support import SAMPLES, calls, stored_verdicts

ROWS = [{"sample_id": f"c_{n}", "epoch": 0, "response": "Déjà\u2028“vu”\n"} for n in range(3)]


def reopen(path, on_trouble=pytest.fail):
    stored = resume(path, describe_run("responses", {"model": "m"}, (), ()), overwrite=False)
    return stored, closing(RunFile(stored, on_trouble))


def test_a_file_cut_at_any_byte_keeps_its_whole_rows_and_can_be_finished(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr("ihbench_async.store.run_file._RESERVE_BYTES", 1)
    path = tmp_path / "m.jsonl"
    with reopen(path)[1] as file:
        assert all(file.add_row(key_of(row), row) for row in ROWS)
    whole = path.read_bytes()
    for size in range(len(whole) + 1):
        for padding in (b"", bytes(9)):
            path.write_bytes(whole[:size] + padding)
            stored, opened = reopen(path)
            with opened as file:
                assert len(stored.rows) == whole[: size + 1].count(b"\n")
                assert all(file.add_row(key_of(row), row) for row in ROWS[len(stored.rows) :])
            assert path.read_bytes() == whole


def test_a_second_writer_is_refused(tmp_path):
    path = tmp_path / "m.jsonl"
    with locked(path), pytest.raises(UsageError, match="another process"), locked(path):
        pass


@pytest.mark.anyio
async def test_a_full_disk_stops_the_run_and_keeps_every_paid_call(runner, sim, monkeypatch):
    opened = RunFile.__init__

    def on_a_small_disk(self, *args):
        opened(self, *args)

        class Full(io.FileIO):
            def write(file, content):
                if file.tell() > 1200 and not self._reserve.closed:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return super().write(content[:100])

        self._rows._file = self._rows._handles.enter_context(Full(self.path, "a+b"))

    with monkeypatch.context() as patched:
        patched.setattr(RunFile, "__init__", on_a_small_disk)
        outcome = await runner(sim, epochs=3)
    assert "No space left on device" in outcome.stopped[0]
    assert len(runner.responses) == len(calls(sim, "agent")) < 3 * SAMPLES
    assert stored_verdicts(runner) == len(calls(sim, "tf", "rq"))
    assert (await runner(sim, epochs=3)).complete
    assert len(sim.calls) == 3 * 3 * SAMPLES
