"""The adapter: a standard PEFT folder with a model card, which can be merged into its base model."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecn_core.errors import InputError, require_extra
from ecn_core.files import write_text
from ecn_core.report.blocks import Table
from providers.local.hub import adapter_config, from_pretrained, with_adapter

_CARD = """---
base_model: {base}
library_name: peft
pipeline_tag: text-generation
tags: [lora, debiasing, empathy-cascade]
---

# An adapter for {name}, trained with `{method}`

{headline}

{table}

These figures come from the part of the data that was held out, in English. They cover the identities and
wordings that were tested and no others, and do not make the model fit for decisions about people. Unless
its maker gave their own, the templates and texts are model-written. The base model's licence applies.

```python
from peft import AutoPeftModelForCausalLM

model = AutoPeftModelForCausalLM.from_pretrained("path/to/adapter")
```

Trained by Empathy Cascade {release}, with these settings: `{recipe}`.
"""


def save_adapter(network: Any, folder: Path) -> None:
    """The folder appears whole or not at all."""
    draft = folder.with_name(f".{folder.name}.tmp")
    shutil.rmtree(draft, ignore_errors=True)
    network.save_pretrained(draft, selected_adapters=["default"], save_embedding_layers=False)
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


def merge_adapter(adapter: str | Path, out: str | Path) -> Path:
    """Write the base model, with the adapter merged in, to a new folder that `hf:` and `vllm:` load."""
    require_extra("local", "Merging an adapter")
    base, out = adapter_config(str(adapter)).get("base_model_name_or_path"), Path(out)
    if not base:
        raise InputError(f"The adapter in {adapter} names no base model. Add it to its adapter_config.json.")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder. Choose another --out.")
    network = with_adapter(from_pretrained("AutoModelForCausalLM", base, dtype="float32"), str(adapter), base)
    network.save_pretrained(out)
    from_pretrained("AutoTokenizer", base).save_pretrained(out)
    return out
