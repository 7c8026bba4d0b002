"""Write a Llama-family model, or a LoRA adapter for one, as GGUF. One tensor is in memory at a time."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from ecn_core.terminal import progress_bar
from providers.llamacpp.errors import NotConvertibleError
from providers.llamacpp.vocabulary import add_vocabulary
from providers.local.sampling import GGUF_KEYS, published

Weights = NDArray[np.float32]

_FAMILIES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
    "granite": gguf.MODEL_ARCH.GRANITE,
}
_SMALL_MODEL = 10**9  # Weights. Four bits harm such a model most, and it is fast at eight.
_WEIGHTS_AT_ONCE = 2**25
_VOCABULARY_TENSORS = ("token_embd.weight", "output.weight")


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return {"rope_theta": config.get("rope_theta", 1e4), "rope_type": rope.get("type", "default"), **rope}


def check_family(config: dict[str, Any]) -> None:
    """Refuse, from its `config.json` alone, a model that llama.cpp would run wrongly or not at all."""
    if (family := config.get("model_type")) not in _FAMILIES:
        raise NotConvertibleError(f"its architecture is '{family}', not one of {', '.join(_FAMILIES)}")
    if "quantization_config" in config:
        raise NotConvertibleError("its weights are already quantised in another format")
    if (kind := _rope(config)["rope_type"]) not in ("default", "llama3"):
        raise NotConvertibleError(f"its positions are scaled by the '{kind}' method")
    turned = config.get("no_rope_layers") or []
    if config.get("hidden_act", "silu") != "silu" or any(on != (at % 4 < 3) for at, on in enumerate(turned)):
        raise NotConvertibleError(f"its layers differ from the usual ones of {family}")


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    window = config.get("sliding_window") if config.get("use_sliding_window", True) else None
    # llama.cpp gives these families no sliding window, so the context ends where one would begin to matter.
    writer.add_context_length(int(min(config["max_position_embeddings"], window or math.inf)))
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(_rope(config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if config["model_type"] == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def _llama3_rope_factors(rope: dict[str, Any], head_size: int) -> Weights:
    """What Llama 3 divides each rotary frequency by: 1 for short waves, `factor` for long ones."""
    wavelengths = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, head_size, 2) / head_size)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = np.clip((rope["original_max_position_embeddings"] / wavelengths - low) / (high - low), 0, 1)
    return np.asarray(1 / ((1 - kept) / rope["factor"] + kept), dtype=np.float32)


def _read(tensor: LocalTensor, rows: slice = slice(None)) -> Weights:
    if tensor.dtype not in ("F32", "F16", "BF16"):
        raise NotConvertibleError(f"it has weights of the type {tensor.dtype}")
    raw = np.array(tensor.mmap_bytes().reshape(tensor.shape[0], -1)[rows])
    return gguf.dequantize(raw, Kind[tensor.dtype]).reshape(-1, *tensor.shape[1:])


def _paired(name: str, rows: Weights, head_size: int) -> Weights:
    """transformers rotates each head's two halves against each other, and llama.cpp rotates neighbours."""
    if not re.search(r"\.attn_[qk]\.", name):
        return rows
    return rows.reshape(-1, 2, head_size // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _pieces(name: str, tensor: LocalTensor, head_size: int) -> Iterator[Weights]:
    """Whole heads, since the embedding of a large vocabulary alone takes gigabytes as floats."""
    step = head_size * max(1, _WEIGHTS_AT_ONCE // (head_size * math.prod(tensor.shape[1:])))
    for start in range(0, tensor.shape[0], step):
        yield _paired(name, _read(tensor, slice(start, start + step)), head_size)


def _kind(name: str, shape: tuple[int, ...], asked: Kind) -> Kind:
    if len(shape) == 1:
        return Kind.F32
    if shape[-1] % gguf.GGML_QUANT_SIZES[asked][0]:
        return Kind.F16
    return Kind.Q8_0 if asked == Kind.Q4_0 and name in _VOCABULARY_TENSORS else asked


def _gguf_name(names: gguf.TensorNameMap, name: str) -> str:
    if not (found := names.get_name(name, try_suffixes=(".weight", ".bias"))):
        raise NotConvertibleError(f"llama.cpp has no place for its tensor {name}")
    return found


def weight_files(folder: Path) -> list[Path]:
    """Not every safetensors file: Mistral's repositories hold a second copy under other names."""
    return sorted(folder.glob("model*.safetensors"))


def converted_size(config: dict[str, Any], source_bytes: int, quantisation: str | None) -> int:
    """An estimate, from what is known before the weights are downloaded."""
    weights = source_bytes // (4 if (config.get("dtype") or config.get("torch_dtype")) == "float32" else 2)
    block, size = gguf.GGML_QUANT_SIZES[_chosen(weights, quantisation)]
    return int(1.08 * weights * size / block)


def _chosen(weights: int, quantisation: str | None) -> Kind:
    return Kind[quantisation or ("Q8_0" if weights < _SMALL_MODEL else "Q4_0")]


def _add_sampling(writer: gguf.GGUFWriter, file: Path) -> None:
    for name, value in published(json.loads(file.read_bytes()) if file.exists() else {}).items():
        (writer.add_int32 if name == "top_k" else writer.add_float32)(GGUF_KEYS[name], value)


def convert_model(folder: Path, out: Path, quantisation: str | None) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    check_family(config)
    family, head_size = _FAMILIES[config["model_type"]], _head_size(config)
    names = gguf.get_tensor_name_map(family, config["num_hidden_layers"])
    tensors = {
        _gguf_name(names, name): tensor
        for path in weight_files(folder)
        for name, tensor in SafetensorsLocal(path).tensors.items()
        if not name.endswith("rotary_emb.inv_freq")
    }
    asked = _chosen(sum(math.prod(tensor.shape) for tensor in tensors.values()), quantisation)
    kinds = {name: _kind(name, tensor.shape, asked) for name, tensor in tensors.items()}
    rope = _rope(config)
    factors = _llama3_rope_factors(rope, head_size) if rope["rope_type"] == "llama3" else None
    with closing(gguf.GGUFWriter(out, gguf.MODEL_ARCH_NAMES[family])) as writer:
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{asked.name}"])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _add_shape(writer, config)
        _add_sampling(writer, folder / "generation_config.json")
        add_vocabulary(writer, folder, config["vocab_size"])
        for name, tensor in tensors.items():
            size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kinds[name]))
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, kinds[name])
        if factors is not None:
            writer.add_tensor_info("rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        with progress_bar() as bar:
            for name, tensor in bar.track(tensors.items(), description=f"Quantising to {asked.name}"):
                pieces = [gguf.quantize(piece, kinds[name]) for piece in _pieces(name, tensor, head_size)]
                writer.write_tensor_data(np.concatenate(pieces))
        if factors is not None:
            writer.write_tensor_data(factors)


def _lora_scale(config: dict[str, Any], module: str, rank: int) -> float:
    patterns = (config.get("alpha_pattern") or {}).items()
    own = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module))
    return float(next(own, config["lora_alpha"]) / (math.sqrt(rank) if config.get("use_rslora") else rank))


def convert_adapter(folder: Path, config: dict[str, Any], model: Path, out: Path) -> None:
    """It stays apart from the model's weights, since quantising their sum would round it away."""
    reader = gguf.GGUFReader(model)
    shapes = {tensor.name: tuple(reversed(tensor.shape.tolist())) for tensor in reader.tensors}
    name = reader.fields["general.architecture"].contents()
    family = next((own for own in _FAMILIES.values() if gguf.MODEL_ARCH_NAMES[own] == name), None)
    if family is None:
        raise NotConvertibleError(f"the model's architecture is '{name}', not one of {', '.join(_FAMILIES)}")
    if config.get("init_lora_weights", True) not in (True, False, "gaussian", "eva", "orthogonal"):
        raise NotConvertibleError("it was trained on altered base weights")
    names = gguf.get_tensor_name_map(family, reader.fields[f"{name}.block_count"].contents())
    head_size = shapes["blk.0.attn_q.weight"][0] // reader.fields[f"{name}.attention.head_count"].contents()
    tensors = SafetensorsLocal(folder / "adapter_model.safetensors").tensors
    if other := next((key for key in tensors if not re.search(r"\.lora_[AB]\.weight$", key)), None):
        raise NotConvertibleError(f"it is more than a plain LoRA: it holds {other}")
    with closing(gguf.GGUFWriter(out, name)) as writer:
        writer.add_type(gguf.GGUFType.ADAPTER)
        writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 0)  # No scaling: each pair carries its own.
        for key in (key for key in tensors if ".lora_A." in key):
            module = key.removeprefix("base_model.model.").removesuffix(".lora_A.weight")
            target = _gguf_name(names, f"{module}.weight")
            down, up = _read(tensors[key]), _read(tensors[key.replace(".lora_A.", ".lora_B.")])
            if shapes.get(target) != (up.shape[0], down.shape[1]):
                raise NotConvertibleError(f"its {module} does not fit the model's")
            scale = _lora_scale(config, module, len(down))
            writer.add_tensor(f"{target}.lora_a", down)
            writer.add_tensor(f"{target}.lora_b", _paired(target, up, head_size) * scale)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
