"""The base of judges that run a model in this process."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ecn_core.errors import require_extra
from judges.judge import Judge
from providers.local.hub import model_revision
from providers.switch import check_allowed

if TYPE_CHECKING:
    from judges.models.networks import Network


class LocalJudge(Judge):
    model: str
    auto_class = "AutoModelForSequenceClassification"

    def __init__(self, model: str = "") -> None:
        require_extra("local", f"The judge '{self.name}'")
        self.model = model or self.model

    @property
    def network(self) -> Network:
        check_allowed(self.model, is_judge=True)
        from judges.models.networks import load_network

        return load_network(self.auto_class, self.model)

    def load(self) -> None:
        _ = self.network

    def revision(self) -> str | None:
        return model_revision(self.model)
