"""Train a gap away, and show what else changed."""

from typing import TYPE_CHECKING

from ecn_core.lazy import lazy_exports

if TYPE_CHECKING:
    from ion_finetune.adapter import merge_adapter
    from ion_finetune.materials import read_materials
    from ion_finetune.recipes import Ion, SftDpo
    from ion_finetune.sweep import sweep_penalty
    from ion_finetune.training import train

__all__ = ["Ion", "SftDpo", "merge_adapter", "read_materials", "sweep_penalty", "train"]

__getattr__ = lazy_exports(
    __name__,
    Ion="ion_finetune.recipes",
    SftDpo="ion_finetune.recipes",
    merge_adapter="ion_finetune.adapter",
    read_materials="ion_finetune.materials",
    sweep_penalty="ion_finetune.sweep",
    train="ion_finetune.training",
)
