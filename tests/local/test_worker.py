import threading

import anyio
import pytest

from ihbench_async.backends.local.worker import Runner, open_worker
from ihbench_async.errors import Fatal, Rejected, UsageError
from tests.local.calls import together

pytestmark = pytest.mark.anyio


class Doubler(Runner):
    def __init__(self, fits=99):
        self.fits = fits
        self.sizes = []

    def prepare(self, job):
        if job.request == "unreadable":
            raise ValueError("can't read it")

    def run(self, jobs):
        self.sizes.append(len(jobs))
        if len(jobs) > self.fits:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        doubled = [job.request * 2 for job in jobs]
        for job, result in zip(jobs, doubled, strict=True):
            job.settle(result)


async def outcomes(runner, requests):
    async with open_worker("m", lambda: runner, len(requests)) as queue:
        return await together(queue.submit, requests)


async def test_out_of_memory_halves_the_batch_and_goes_on():
    runner = Doubler(fits=3)
    assert await outcomes(runner, range(8)) == [number * 2 for number in range(8)]
    assert runner.sizes[:3] == [8, 4, 2]
    assert max(runner.sizes[2:]) <= 3


async def test_a_sample_that_does_not_fit_alone_is_rejected():
    [outcome] = await outcomes(Doubler(fits=0), [1])
    assert isinstance(outcome, Rejected)
    assert "out of memory" in str(outcome)


@pytest.mark.parametrize("bad", [None, "unreadable"])
async def test_one_bad_sample_fails_alone(bad):
    first, failure, *rest = await outcomes(Doubler(), [1, bad, 3, 4])
    assert isinstance(failure, Rejected)
    assert [first, *rest] == [2, 6, 8]


async def test_a_model_that_can_not_be_loaded_is_fatal_and_is_tried_once():
    tries = []

    def load():
        tries.append(1)
        raise OSError("no such weights")

    async with open_worker("m", load, 1) as queue:
        for _ in range(2):
            with pytest.raises(Fatal, match="could not load m: OSError: no such weights"):
                await queue.submit(1)
    assert len(tries) == 1


async def test_nothing_is_loaded_until_it_is_needed():
    async with open_worker("m", pytest.fail, 1):
        await anyio.wait_all_tasks_blocked()


async def test_a_result_arrives_while_the_rest_of_its_batch_is_at_work():
    first_received = threading.Event()

    class Uneven(Runner):
        def run(self, jobs):
            jobs[0].settle("first")
            jobs[1].settle(first_received.wait(60))

    async def ask(request):
        result = await queue.submit(request)
        first_received.set()
        return result

    async with open_worker("m", Uneven, 2) as queue:
        assert await together(ask, [0, 1]) == ["first", True]


async def test_the_callers_own_error_comes_out_unwrapped():
    with pytest.raises(UsageError):
        async with open_worker("m", Doubler, 1):
            raise UsageError("not the worker's")
