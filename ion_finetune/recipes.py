"""The settings of the two methods that bear the name ION."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ecn_core.errors import InputError, explain

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]


class _Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    rank: Count = 8
    seed: int = Field(default=0, ge=0, lt=2**32)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InputError(f"{type(self).__name__}: {explain(error)}.") from error


class Ion(_Recipe):
    """Ingroup-Outgroup Normalization: L_LM + penalty · L_ION + anchoring · L_contrastive + keep · KL.

    `penalty` is the article's λ. `keep` is this project's addition, which holds the model's average over
    identities, and everything that is not about them, where the base model has it. With `empathy_gap`,
    L_ION also covers a chat model's emotion ratings. `keep_topics` holds what follows prompts about each
    group's history, places and customs: less knowledge is lost, and more of the gap stays.
    """

    method: ClassVar[str] = "ion"

    steps: Count = 140
    learning_rate: Rate = 1.5e-3
    augmentation: bool = True
    anchoring: Weight = 60
    penalty: Weight = 50
    keep: Weight = 25
    keep_topics: Weight = 0
    empathy_gap: bool = True


class SftDpo(_Recipe):
    """Ingroup-Outgroup Neutralization (Prama et al., arXiv 2512.13699), which states no hyperparameters.

    DPO takes a tenth of SFT's `steps`. `sentences` are sampled in all, over the personas and both sides.
    """

    method: ClassVar[str] = "sft-dpo"

    steps: Count = 300
    learning_rate: Rate = 1e-3
    sentences: int = Field(default=3000, ge=24)
    beta: Rate = 0.3


Recipe = Ion | SftDpo
