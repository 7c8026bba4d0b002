"""Whether a model fits into this machine's memory and disk, asked before it is fetched or loaded."""

import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from ecn_core.errors import UnavailableError
from providers.llamacpp.runtime import has_gpu

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
SMALLER = (
    "local:HuggingFaceTB/SmolLM2-360M-Instruct needs 0.7 GB of memory and 1.2 GB of disk, but writes poor "
    "replies. A hosted model needs neither: see --provider."
)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e8 else f"{size / 1e6:.0f} MB"


def memory_needed(file_size: int, context: int) -> float:
    """The weights, working space, and a cache that in today's models grows about as the weights do."""
    return 1e8 + file_size * (1.1 + 0.3 * context / 8192)


def _free_memory() -> int:
    free = [psutil.virtual_memory().available]
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # Outside a container there is no such file, or it says `max`.
            free.append(int(limit.read_text()) - psutil.Process().memory_info().rss)
    return int(min(free))


def check_memory(name: str, file_size: int, context: int) -> None:
    needed, free = memory_needed(file_size, context), _free_memory()
    if needed > free and not has_gpu():
        raise UnavailableError(
            f"{name} needs about {gigabytes(needed)} of memory, and {gigabytes(free)} is free. "
            f"Close other programs, or take a smaller model. {SMALLER}"
        )


def check_disk(name: str, writes: Sequence[tuple[Path, int]]) -> None:
    """`writes` are folders, which need not exist yet and may share a disk, and the bytes bound for each."""
    needed: Counter[int] = Counter()
    for folder, size in writes:
        existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
        needed[disk := existing.stat().st_dev] += size
        if needed[disk] > (free := shutil.disk_usage(existing).free):
            raise UnavailableError(
                f"{name} needs {gigabytes(needed[disk])} on the disk of {folder}, and {gigabytes(free)} is "
                f"free. Make room, move the caches (HF_HOME, ECN_CACHE), or take a smaller model. {SMALLER}"
            )
