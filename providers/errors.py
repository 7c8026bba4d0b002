"""Failures of a model call, sorted by what the caller should do next."""

from ecn_core.errors import EcnError, InputError


class MissingKeyError(InputError):
    """The provider needs a key, and none is set."""


class ProviderError(EcnError):
    """No call will work until the user acts: a bad key, no credit, an unknown model."""


class CallError(EcnError):
    """This call failed; others may work."""


class TransientError(CallError):
    """This call failed and is worth repeating, after `retry_after` seconds if the server said so."""

    def __init__(self, message: str, retry_after: float | None = None, *, is_overload: bool = False) -> None:
        super().__init__(message)
        self.retry_after, self.is_overload = retry_after, is_overload


class ContextError(CallError):
    """The prompt does not fit into the model's context."""

    exit_status = 2


class EmptyReplyError(CallError):
    """The model answered with no text."""


class SchemaError(CallError):
    """The model's answers do not fit a stage's schema."""


def explained(error: Exception) -> EcnError:
    """Another library's error, sorted into those that stop a run and those that do not."""
    from langchain_core import exceptions as known

    if isinstance(error, EcnError):
        return error
    if isinstance(
        error, known.ModelAuthenticationError | known.ModelNotFoundError | known.ModelPermissionDeniedError
    ):
        return ProviderError(f"{type(error).__name__}. Check the chat model's key and name.")
    if isinstance(error, known.ContextOverflowError):
        return ContextError("The prompt is past the model's context. Shorten the message.")
    return CallError(f"{type(error).__name__}: {error}")
