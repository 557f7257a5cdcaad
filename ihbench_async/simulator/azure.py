"""Azure's deployment routes, whose address names the model and the API's version."""

from aiohttp import web

from . import openai_errors
from .chat import Chat
from .exchange import respond
from .refusals import Cause, Json, Refusal
from .speech import Speech


class AzureChat(Chat):
    async def read_body(self) -> Json:
        body = await super().read_body()
        if not self.request.query.get("api-version"):
            # As on the real service, nothing says what is missing.
            raise Refusal(Cause.UNKNOWN_MODEL, "Resource not found", code="404")
        return body | {"model": self.request.match_info["deployment"]}

    def check_key(self) -> None:
        self.provider.check_key(self.request.headers.get("api-key"))

    def refusal(self, refusal: Refusal) -> web.Response:
        if refusal.cause is not Cause.UNKNOWN_MODEL:
            return super().refusal(refusal)
        error = {"code": refusal.code or "DeploymentNotFound", "message": refusal.message}
        return respond({"error": error}, openai_errors.status(refusal))


class AzureSpeech(AzureChat, Speech):
    pass
