"""How a key is presented to OpenAI-compatible endpoints."""

from __future__ import annotations

from urllib.parse import urlsplit

from ihbench_async.config.settings import EndpointConfig

OPENAI_URL = "https://api.openai.com/v1"


def auth_headers(config: EndpointConfig, base_url: str) -> dict[str, str]:
    on_azure = (urlsplit(base_url).hostname or "").endswith(".azure.com")
    if config.auth == "api_key" or (config.auth is None and on_azure):
        return {"api-key": config.key}
    return {"Authorization": f"Bearer {config.key or 'EMPTY'}"}
