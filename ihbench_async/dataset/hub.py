"""The benchmark's two parquet files, from the Hugging Face hub or its local cache."""

from __future__ import annotations

from pathlib import Path

from ihbench_async.errors import UsageError

BENCHMARK_REPO = "bosonai/ihbench"
BENCHMARK_REVISION = "cbd8280ab59bc4a50c48cbe0511a307fba9945cf"


def default_revision(repo: str) -> str:
    return BENCHMARK_REVISION if repo == BENCHMARK_REPO else "main"


def download(repo: str, revision: str, filename: str) -> Path:
    """The file's place in the hub's cache. A cached commit needs no network."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, filename, repo_type="dataset", revision=revision))
    except Exception as error:  # the client lets out its own, its transport's and the OS's errors
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(
            f"could not get {filename} of {repo} (revision {revision}) from the Hugging Face hub, "
            f"and it is not cached: {cause}\n"
            "Without the hub, give one of:\n"
            "  --dataset FOLDER       a folder with conversations.parquet and baseline.parquet\n"
            "  --dataset FILE.jsonl   conversations, with audio/ and baseline.jsonl beside it\n"
            "  --dataset sample       the small bundled sample"
        ) from error
