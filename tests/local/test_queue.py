from contextlib import asynccontextmanager

import anyio
import pytest

from ihbench_async.backends.local.queue import LONGEST_WAIT_S, PAUSE_S, BatchQueue
from tests.virtual_time import run_virtual


@asynccontextmanager
async def serving(batch_size, work_s=0):
    """Yields a queue that doubles numbers, and the list of when each batch left and with what."""
    queue, batches, began = BatchQueue(batch_size), [], anyio.current_time()

    async def work(jobs):
        batches.append((round(anyio.current_time() - began, 3), [job.request for job in jobs]))
        await anyio.sleep(work_s)
        for job in reversed(jobs):
            job.settle(job.request * 2)

    async with anyio.create_task_group() as group:
        group.start_soon(queue.serve, work, anyio.Lock())
        yield queue, batches
        group.cancel_scope.cancel()


def batches_for(arrivals, batch_size, work_s=0):
    async def scenario():
        async def arrive(number):
            await anyio.sleep(arrivals[number])
            assert await queue.submit(number) == number * 2

        async with serving(batch_size, work_s) as (queue, batches), anyio.create_task_group() as tg:
            for number in range(len(arrivals)):
                tg.start_soon(arrive, number)
        return batches

    return run_virtual(scenario)


def test_a_full_batch_leaves_at_once():
    assert batches_for([0, 0.01, 0.02], batch_size=3) == [(0.02, [0, 1, 2])]


def test_a_batch_leaves_when_arrivals_pause():
    assert batches_for([0, 0.05], batch_size=8) == [(pytest.approx(0.05 + PAUSE_S), [0, 1])]


def test_a_trickle_does_not_hold_a_batch_for_ever():
    left_at, _ = batches_for([0.07 * number for number in range(30)], batch_size=99)[0]
    assert left_at == LONGEST_WAIT_S


def test_what_arrives_during_a_batch_makes_the_next_one():
    batches = batches_for([0, 1, 2, 3], batch_size=2, work_s=10)
    assert [numbers for _, numbers in batches] == [[0], [1, 2], [3]]


def test_a_caller_who_has_gone_is_left_out():
    async def scenario():
        async with serving(8) as (queue, batches):
            with anyio.move_on_after(PAUSE_S / 2):
                await queue.submit(0)
            await queue.submit(1)
        return [numbers for _, numbers in batches]

    assert run_virtual(scenario) == [[1]]
