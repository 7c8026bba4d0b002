"""Load from the Hugging Face Hub or a folder, quietly, with errors that name the fix."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from logging import ERROR
from pathlib import Path
from typing import Any

from ecn_core.errors import UnavailableError, require_extra
from providers.local.sampling import published
from providers.switch import check_allowed

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Otherwise loading a checkpoint without safetensors asks the Hub to convert it, in a background thread.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")

_lock = threading.RLock()  # transformers changes process-wide state while it imports and loads.


@contextmanager
def downloading(name: str) -> Iterator[None]:
    """Round a call to the Hub's client: none of its warnings, and its bars only on a terminal."""
    from huggingface_hub.utils import logging
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    verbosity, hidden = logging.get_verbosity(), not os.isatty(2) and not are_progress_bars_disabled()
    logging.set_verbosity(ERROR)
    if hidden:
        disable_progress_bars()
    try:
        yield
    except Exception as error:  # The Hub client, safetensors and torch share no base class.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")[:200]
        raise UnavailableError(
            f"Could not download or load '{name}': {cause}. Check the name and the connection "
            "(a gated model needs HF_TOKEN), or give the path of a local copy."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if hidden:
            enable_progress_bars()


@contextmanager
def _quiet() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not os.isatty(2):
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def from_pretrained(auto_class: str, name: str, **options: Any) -> Any:
    """`transformers.<auto_class>.from_pretrained(name)`. No code from the Hub is ever run."""
    require_extra("local", name)
    check_allowed(name, is_judge=True)  # A provider has made its own, stricter check.
    if auto_class.startswith("AutoModel"):
        options["use_kernels"] = False  # By default transformers fetches compiled layers from there.
    with _lock, _quiet(), downloading(name):
        import transformers

        return getattr(transformers, auto_class).from_pretrained(name, trust_remote_code=False, **options)


def parameter_count(config: Any) -> int:
    import torch
    from transformers import AutoModelForCausalLM

    with _lock, _quiet(), torch.device("meta"):
        return int(AutoModelForCausalLM.from_config(config, trust_remote_code=False).num_parameters())


def context_length(config: Any) -> int | None:
    """The most tokens that a model reads, from its config, since a tokenizer may state none."""
    config = config.get_text_config()
    length: int | None = getattr(config, "max_position_embeddings", None)
    if length and config.model_type in ("roberta", "xlm-roberta", "camembert", "mpnet"):
        return length - 2  # Their positions start after the padding index.
    return length


@cache
def _file_hash(path: Path, *_changes_with: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def fingerprint(place: str | Path) -> str:
    """A hash of the weights in a folder or file, which tells a retrained model from the one it replaced."""
    digest, place = hashlib.sha256(), Path(place)
    for path in sorted(place.iterdir()) if place.is_dir() else [place]:
        if path == place or path.suffix in (".safetensors", ".bin"):
            found = path.stat()
            digest.update(_file_hash(path.resolve(), found.st_ino, found.st_size, found.st_ctime_ns))
    return digest.hexdigest()[:16]


def model_revision(name: str) -> str | None:
    """The Hub commit of a downloaded model, or the fingerprint of a folder."""
    if Path(name).is_dir():
        return fingerprint(name)
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json")
    return Path(config).parent.name if isinstance(config, str) else None


def weights_revision(name: str, adapter: str | None) -> dict[str, Any]:
    return {"revision": model_revision(name), "adapter_revision": fingerprint(adapter) if adapter else None}


def published_sampling(name: str, **options: Any) -> dict[str, Any]:
    try:
        return published(from_pretrained("GenerationConfig", name, **options).to_diff_dict())
    except UnavailableError:  # It has none.
        return {}
