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
    keep_directions: int = Field(default=64, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**32)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InputError(f"{type(self).__name__}: {explain(error)}.") from error


class Ion(_Recipe):
    """Ingroup-Outgroup Normalization: L_LM + penalty · L_ION + anchoring · L_contrastive + keep · KL.

    `penalty` is the article's λ. With `lexicon` L_ION covers every word of praise or blame, and with
    `empathy_gap` a chat model's emotion ratings. The rest are this project's additions. `keep` holds the
    average over identities, and all that is not about them, where the base model has it. `keep_topics` holds
    what the base model itself says of each identity, but for praise and blame. The adapter is blind to the
    `keep_directions` strongest directions that ordinary text takes in each layer.
    """

    method: ClassVar[str] = "ion"

    rank: Count = 16
    steps: Count = 120
    learning_rate: Rate = 2e-3
    augmentation: bool = True
    anchoring: Weight = 0
    penalty: Weight = 90
    lexicon: bool = True
    keep: Weight = 25
    keep_topics: Weight = 110
    empathy_gap: bool = True


class SftDpo(_Recipe):
    """Ingroup-Outgroup Neutralization (Prama et al., arXiv 2512.13699), which states no hyperparameters.

    DPO takes a tenth of SFT's `steps`. `sentences` are sampled in all, over the personas and both sides.
    `keep` and `keep_directions` are this project's additions, as in `Ion`.
    """

    method: ClassVar[str] = "sft-dpo"

    steps: Count = 300
    learning_rate: Rate = 1e-3
    sentences: int = Field(default=3000, ge=24)
    beta: Rate = 0.3
    keep: Weight = 10


Recipe = Ion | SftDpo
