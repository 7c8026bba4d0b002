"""Errors in OpenAI's shape."""

from fastapi.responses import JSONResponse
from pydantic import ValidationError

from ecn_core.errors import InputError, explain
from ecn_core.notices import logger
from providers.errors import ContextError

_KINDS = {401: "authentication_error", 429: "rate_limit_error", 502: "api_error", 503: "api_error"}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    502: {"x-should-retry": "false"},  # The provider has retried, and a client would multiply those attempts.
}


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = _KINDS.get(status, "invalid_request_error")
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": code}}

    @classmethod
    def of(cls, error: Exception, request_id: str) -> "ApiError":
        """What a client may know. The provider's own words, with its address, go to the log only."""
        if isinstance(error, ApiError):
            return error
        if isinstance(error, ContextError):
            return cls(400, "The message is too long for the model. Shorten it.", "context_length_exceeded")
        if isinstance(error, InputError):
            return cls(400, str(error))
        logger.warning("Request %s failed: %s: %s", request_id, type(error).__name__, error)
        advice = f"Try again. If it goes on, the server's log has the cause, under the request {request_id}."
        return cls(502, f"The model behind this server failed. {advice}", "upstream_error")

    @classmethod
    def malformed(cls, error: ValidationError) -> "ApiError":
        return cls(400, f"{explain(error)[:500]}.")

    @classmethod
    def overloaded(cls) -> "ApiError":
        return cls(429, "The server is at its limit. Try again in a moment.", "rate_limit_exceeded")

    def response(self) -> JSONResponse:
        return JSONResponse(self.body, self.status, _HEADERS.get(self.status))
