"""The adapter: a standard PEFT folder with a model card, which can be merged into its base model."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecn_core.errors import InputError, UnavailableError, require_extra
from ecn_core.files import write_text
from ecn_core.notices import notify
from ecn_core.report.blocks import Table
from providers.local.adapters import (
    MARK_FILE,
    adapter_config,
    other_weights,
    stored_mark,
    weights_mark,
    with_adapter,
)
from providers.local.hub import from_pretrained
from providers.specs import default_spec

_CARD = """---
base_model: {base}
library_name: peft
pipeline_tag: text-generation
tags: [lora, debiasing, empathy-cascade]
---

# An adapter for {name}, trained with `{method}`

{headline}

{table}

But for the row "those trained on", these figures come from held-out data, in English. They cover the
identities and wordings that were tested and no others, and do not make the model fit for decisions about
people. Unless its maker gave their own, the templates and texts are model-written. The base model's licence
applies.

```python
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

model = AutoPeftModelForCausalLM.from_pretrained("path/to/adapter")
tokenizer = AutoTokenizer.from_pretrained({base})
```

Trained by Empathy Cascade {release}, with these settings: `{recipe}`.
"""


_SMALL_ENOUGH_TO_TRAIN = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"


def trainable(spec: str | None) -> str:
    """The name of the weights that a spec runs."""
    spec = spec or default_spec(_SMALL_ENOUGH_TO_TRAIN)
    kind, _, name = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    if kind not in ("hf", "local", "vllm") or not name or name.lower().endswith(".gguf"):
        raise InputError(
            "Training needs the model's weights, which an API-only provider or a GGUF file does not give. "
            "Give --provider hf:MODEL. With --method sft-dpo, an API can be the --teacher."
        )
    return str(Path(name).resolve()) if Path(name).is_dir() else name


def _share_weights(folder: Path) -> None:
    """safetensors lets only the owner read its files, and a server often runs as another user."""
    for path in folder.glob("*.safetensors"):
        shutil.copymode(next(folder.glob("*config.json")), path)


def save_adapter(network: Any, folder: Path) -> None:
    """The folder appears whole or not at all."""
    draft = folder.with_name(f".{folder.name}.tmp")
    shutil.rmtree(draft, ignore_errors=True)
    network.save_pretrained(draft, selected_adapters=["default"], save_embedding_layers=False)
    write_text(draft / MARK_FILE, weights_mark(network) + "\n")
    _share_weights(draft)
    draft.rename(folder)


def write_card(folder: Path, manifest: Mapping[str, Any], headline: str, table: Table) -> None:
    settings = manifest["settings"]
    lines = [table.header, ["---"] * len(table.header), *table.rows]
    text = _CARD.format(
        base=json.dumps(settings["model"]),
        name=settings["model"],
        method=settings["method"],
        headline=headline,
        table="\n".join(f"| {' | '.join(map(str, line))} |" for line in lines),
        release=manifest["release"],
        recipe=json.dumps(settings["recipe"]),
    )
    write_text(folder / "README.md", text)


def _load(name: str) -> Any:
    return from_pretrained("AutoModelForCausalLM", name, dtype="float32")


def _mark_of_named_base(adapter: str, named: str, given: str) -> str | None:
    try:
        return weights_mark(_load(named))
    except UnavailableError:
        notify(f"The adapter in {adapter} was made for {named}, which is not here to compare {given} with.")
        return None


def merge_adapter(adapter: str | Path, out: str | Path, *, provider: str | None = None) -> Path:
    """Write the base model, with the adapter merged in, for `hf:` and `vllm:` to load.

    Args:
        adapter: An adapter's folder.
        out: A new folder.
        provider: The base model as `hf:MODEL`, if it is no longer where the adapter says.
    """
    require_extra("local", "Merging an adapter")
    adapter, out = str(adapter), Path(out)
    named = adapter_config(adapter).get("base_model_name_or_path")
    base = trainable(provider) if provider else named
    if not base or (Path(base).is_absolute() and not Path(base).exists()):
        raise InputError(f"The adapter's base model, {base}, is not here. Name it with --provider hf:MODEL.")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder. Choose another --out.")
    unmarked = named and named != base and not stored_mark(adapter)
    expected = _mark_of_named_base(adapter, str(named), base) if unmarked else None
    network = _load(base)
    if expected and expected != weights_mark(network):
        raise other_weights(adapter, base)
    network = with_adapter(network, adapter, base)
    network.save_pretrained(out)
    _share_weights(out)
    from_pretrained("AutoTokenizer", base).save_pretrained(out)
    return out
