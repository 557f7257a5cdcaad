"""The real hub client against a server on loopback. It reads its endpoint as it is imported."""

import hashlib
import os
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from ihbench_async.dataset.hub import BENCHMARK_REVISION
from tests.dataset.parquet_files import write_parquet
from tests.support import ihbench

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def hub(folder, requests):
    async def resolve(request):
        requests.append(request.path)
        content = (folder / request.match_info["file"]).read_bytes()
        revision = request.match_info["revision"]
        headers = {
            "X-Repo-Commit": revision if len(revision) == 40 else "a" * 40,
            "ETag": f'"{hashlib.sha256(content).hexdigest()}"',
        }
        return web.Response(body=content, headers=headers)

    app = web.Application()
    app.router.add_get("/datasets/{owner}/{name}/resolve/{revision}/{file}", resolve)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    outside = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    try:
        yield outside | {
            "HF_ENDPOINT": f"http://127.0.0.1:{runner.addresses[0][1]}",
            "HF_HOME": str(folder.parent / "hf-home"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "TQDM_POSITION": "-1",  # shows the bar off a terminal too
        }
    finally:
        await runner.cleanup()


async def test_the_pinned_revision_is_downloaded_once_and_then_works_offline(dataset, tmp_path):
    requests = []
    async with hub(write_parquet(dataset, tmp_path / "hub"), requests) as env:
        online = await ihbench("validate", env=env)
    assert "2 conversations, 5 samples, 7 clips" in online.stdout
    assert "100%" in online.stderr
    assert set(requests) == {
        f"/datasets/bosonai/ihbench/resolve/{BENCHMARK_REVISION}/{name}.parquet"
        for name in ("conversations", "baseline")
    }
    assert (await ihbench("validate", env=env)).stdout == online.stdout


async def test_another_repository_and_revision_can_be_named(dataset, tmp_path):
    requests = []
    async with hub(write_parquet(dataset, tmp_path / "hub"), requests) as env:
        done = await ihbench("validate", "--hf-repo", "me/mine", "--hf-revision", "v2", env=env)
    assert done.returncode == 0
    assert requests[0] == "/datasets/me/mine/resolve/v2/conversations.parquet"


async def test_an_unreachable_hub_is_said_so_with_the_alternatives(tmp_path):
    async with hub(tmp_path / "hub", []) as env:
        pass
    done = await ihbench("validate", env=env)
    assert done.returncode == 2
    assert "could not get conversations.parquet of bosonai/ihbench" in done.stderr
    assert "--dataset sample" in done.stderr
