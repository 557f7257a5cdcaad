import os
import signal
from pathlib import Path

import hypothesis
import pytest

from ihbench_async.limits import limiter, outage, quota
from ihbench_async.simulator import serve
from tests.support import Runner, write_dataset

# The same examples on every run, and none judged by its speed.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch, tmp_path):
    """No test can find a key of the developer's, in the environment or in `.env`."""
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(limiter, "_FIRST_BACKOFF_S", 0.002)
    monkeypatch.setattr(quota, "_FIRST_PAUSE_S", 0.002)
    monkeypatch.setattr(outage, "_FIRST_PROBE_GAP_S", 0.002)


@pytest.fixture(scope="session")
def excerpt():
    beside = Path(__file__).parents[2] / "shared" / "data" / "ihbench-excerpt"
    path = Path(os.environ.get("IHBENCH_EXCERPT", beside))
    if not path.is_dir():
        pytest.skip("the excerpt of the real benchmark is not beside this checkout")
    return path


@pytest.fixture
def dataset(tmp_path):
    """Two short conversations with five samples in all."""
    return write_dataset(tmp_path / "data")


@pytest.fixture
async def sim():
    async with serve() as simulator:
        yield simulator


@pytest.fixture
def runner(dataset, tmp_path, quick_retries):
    return Runner(dataset, tmp_path / "out")
