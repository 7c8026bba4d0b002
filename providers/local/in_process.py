"""What the `local:` and `hf:` providers share."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, PrivateAttr

from ecn_core.errors import require_extra
from providers.base import Provider
from providers.local.adapters import check_adapter
from providers.local.prompts import token_budget
from providers.local.sampling import sampling


class InProcess(Provider):
    adapter: str | None = None
    timeout: float = Field(default=600, gt=0)
    max_retries: int = Field(default=0, ge=0)

    extra: ClassVar[str]
    """The extra that installs its runtime."""
    seeded: ClassVar[bool] = True

    _published: dict[str, Any] = PrivateAttr(default_factory=dict)

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        require_extra(self.extra, self.label)
        if self.adapter:
            check_adapter(self.adapter, self.model)

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, "adapter": self.adapter and str(Path(self.adapter).resolve())}

    def _request(self, settings: dict[str, Any], prompt_tokens: int, context: int | None) -> dict[str, Any]:
        return {
            "max_tokens": token_budget(prompt_tokens, settings.get("max_tokens"), context, self.model),
            **sampling(settings, self._published),
        }
