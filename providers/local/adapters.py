"""Put a PEFT adapter on a model, if it is the model that the adapter was made for."""

import hashlib
import json
from pathlib import Path
from typing import Any

from ecn_core.errors import InputError
from ecn_core.notices import notify_once

MARK_FILE = "base_weights.txt"
_MARKED = 512  # Values of each tensor.


def adapter_config(folder: str) -> dict[str, Any]:
    try:
        return dict(json.loads((Path(folder) / "adapter_config.json").read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        inner = Path(folder) / "adapter"
        meant = inner if (inner / "adapter_config.json").exists() else "the folder that save_pretrained wrote"
        raise InputError(
            f"{folder} is not a PEFT adapter: it has no readable adapter_config.json. Give {meant}."
        ) from error


def check_adapter(adapter: str, name: str) -> None:
    """By name, for where the weights cannot be compared."""
    base = str(adapter_config(adapter).get("base_model_name_or_path") or name)
    if Path(base).resolve().name.casefold() != Path(name).resolve().name.casefold():
        notify_once(f"The adapter in {adapter} was made for {base}. Check that {name} is the same model.")


def weights_mark(network: Any) -> str:
    """Tells models of one shape apart, whatever their place, file format or precision."""
    digest = hashlib.sha256()
    for name, weight in network.named_parameters():
        if "lora_" not in name:
            some = weight.detach().flatten()[:: weight.numel() // _MARKED + 1]
            digest.update(some.bfloat16().float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def stored_mark(adapter: str) -> str | None:
    path = Path(adapter) / MARK_FILE
    return path.read_text(encoding="utf-8").strip() if path.exists() else None


def other_weights(adapter: str, name: str) -> InputError:
    base = adapter_config(adapter).get("base_model_name_or_path")
    return InputError(
        f"The adapter in {adapter} was trained on {base}, and {name} has other weights. Give the model "
        f"that it was trained on, or train an adapter for {name}."
    )


def check_weights(network: Any, adapter: str, name: str) -> None:
    import torch

    # float16 rounds otherwise than the bfloat16 of the mark.
    if network.dtype != torch.float16 and stored_mark(adapter) not in (None, weights_mark(network)):
        raise other_weights(adapter, name)


def _untie_head(network: Any) -> None:
    """A LoRA on the head or the embeddings, merged into a weight that they share, would change both."""
    ends = network.get_output_embeddings(), network.get_input_embeddings()
    head, embeddings = (getattr(end, "base_layer", end) for end in ends)
    if (head, embeddings) != ends and head.weight is embeddings.weight:
        head.weight = type(head.weight)(head.weight.detach().clone())
        network.config.tie_word_embeddings = False


def with_adapter(network: Any, adapter: str, name: str) -> Any:
    """The network with an adapter. It is merged only in float32: half precision would round it away."""
    from peft import PeftModel

    check_weights(network, adapter, name)
    try:
        tuned = PeftModel.from_pretrained(network, adapter, strict_adapter_check="error")
        if network.dtype.itemsize < 4:
            return tuned.get_base_model()
        _untie_head(tuned.get_base_model())
        return tuned.merge_and_unload()
    except (RuntimeError, ValueError, OSError) as error:
        base = adapter_config(adapter).get("base_model_name_or_path")
        raise InputError(
            f"The adapter in {adapter} does not load on {name}; it was made for {base}. "
            f"({str(error).splitlines()[0][:200].rstrip(':')})"
        ) from error
