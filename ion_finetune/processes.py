"""A job on one device, or in all the processes that `accelerate launch` started."""

from abc import abstractmethod
from datetime import timedelta
from pathlib import Path
from typing import Any

from ecn_core import Job
from ecn_core.errors import require_extra
from ecn_core.runs.folder import RunFolder
from ecn_core.runs.reports import Summary


def start_accelerator() -> Any:
    require_extra("train", "Training")
    import torch
    from accelerate import Accelerator, InitProcessGroupKwargs

    return Accelerator(
        cpu=not torch.cuda.is_available() and not torch.backends.mps.is_available(),
        mixed_precision="no",  # The weights have the precision that fits, and the adapter has float32.
        # The other processes wait while the first one samples or probes.
        kwargs_handlers=[InitProcessGroupKwargs(timeout=timedelta(hours=12))],
    )


def from_main(accelerator: Any, value: Any) -> Any:
    """The first process's value in every process. Only it reads the folder, so no disk need be shared."""
    from accelerate.utils import broadcast_object_list

    return broadcast_object_list([value])[0] if accelerator.num_processes > 1 else value


class AcceleratedJob(Job[Summary]):
    """Under `accelerate launch`, only the first process has a folder. The others join in the training."""

    accelerator: Any

    @abstractmethod
    def work(self, folder: RunFolder | None, concurrency: int | None, progress: bool) -> None: ...

    def launch(self, out: Path, progress: bool) -> Summary | None:
        if self.accelerator.is_main_process:
            return self.run(out, progress=progress)
        self.work(None, None, progress)
        return None
