from .adapter import merge_adapter as merge_adapter
from .materials import read_materials as read_materials
from .planning import plan_training as plan_training
from .recipes import Ion as Ion
from .recipes import SftDpo as SftDpo
from .sweep import sweep_penalty as sweep_penalty
from .training import train as train
