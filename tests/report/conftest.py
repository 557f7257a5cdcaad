import sys
from typing import NamedTuple
from xml.etree import ElementTree

import orjson
import pytest

from ihbench_async import load_dataset
from ihbench_async.cli import main


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return orjson.loads(self.out)

    @property
    def cases(self):
        """Each JUnit test's outcome, by its name."""
        found = ElementTree.fromstring(self.out).iter("testcase")
        return {case.get("name"): case[0].tag.replace("system-out", "passed") for case in found}


@pytest.fixture
def ihbench(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ihbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return Finished(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture(autouse=True)
def no_hub(monkeypatch, tmp_path):
    """The developer's own hub cache is not seen, and a download fails the test."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("ihbench_async.dataset.hub.download", lambda *_: pytest.fail("download"))


@pytest.fixture(scope="session")
def sample():
    return load_dataset("sample")
