"""Choose the device, the dtype that measures fastest on it, and the matrix kernel."""

import ctypes
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.pytorch_utils import Conv1D

from providers.local.hub import from_pretrained, parameter_count

_CLEAR_WIN = 1.3  # A near tie must not flip between runs, because the dtype changes the text.
_MOST_FOR_WEIGHTS = 0.5  # Of a GPU's memory.

# cuDNN compiles its attention anew for each length, and here nearly every pass has another.
torch.backends.cuda.enable_cudnn_sdp(False)


def best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def release_memory() -> None:
    """glibc keeps what tensors have freed, in an arena for each thread, and that comes to gigabytes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def _has_bfloat16() -> bool:
    return _is_x86() and torch.cpu._is_avx512_bf16_supported()


def _seconds(device: str, dtype: torch.dtype) -> float:
    """The best time of one decoding step for a single call and one for a batch."""
    size = 1536 if device == "cpu" else 8192
    weight = torch.full((size, size), 0.01, device=device, dtype=dtype)
    times = []
    for _ in range(6):
        started = time.perf_counter()
        for rows in (1, 32):
            nn.functional.linear(weight[:rows], weight)[0, 0].item()  # Reading a value waits for the device.
        times.append(time.perf_counter() - started)
    return min(times)


@cache
def fastest_dtype(device: str) -> torch.dtype:
    """The safest dtype for the device, unless another is clearly faster there."""
    if device == "cpu" and _is_x86() and not _has_bfloat16():
        return torch.float32  # Without the instructions, only a busy machine's noise could make it lose.
    dtypes = [torch.float32, torch.bfloat16]
    if device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        dtypes.reverse()
    elif device != "cpu":
        dtypes = [torch.float16, torch.float32]
    safe, other = (_seconds(device, dtype) for dtype in dtypes)
    return dtypes[other * _CLEAR_WIN < safe]


def exact_dtype(name: str, device: torch.device) -> torch.dtype:
    """float32 wherever the model fits so: half precision moves a probability by several percent."""
    if device.type != "cuda":
        return torch.float32
    room = _MOST_FOR_WEIGHTS * torch.cuda.get_device_properties(device).total_memory
    return (
        torch.float32 if 4 * parameter_count(from_pretrained("AutoConfig", name)) <= room else torch.bfloat16
    )


class _OneDnnLinear(nn.Module):
    """The same product through oneDNN, as torch.compile would call it.

    Torch's default library is up to twice as slow on AMD processors and at the row counts of decoding.
    """

    def __init__(self, linear: nn.Linear, repack: bool) -> None:
        super().__init__()
        weight = linear.weight.detach()
        weight = weight.T.contiguous() if isinstance(linear, Conv1D) else weight  # GPT-2's linear layer.
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, 32) if repack else weight
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")
        return outputs


@cache
def _onednn_works() -> bool:
    """These operators are private to torch, so they are tried before they are trusted."""
    if not _is_x86():
        return False
    with suppress(AttributeError, RuntimeError, TypeError), torch.no_grad():
        linear, inputs = nn.Linear(8, 8), torch.ones(2, 8)
        return torch.allclose(_OneDnnLinear(linear, repack=True)(inputs), linear(inputs), atol=1e-5)
    return False


@contextmanager
def onednn_products(device: torch.device) -> Iterator[None]:
    """Send every float32 product through oneDNN, also those of a backward pass, if that keeps them exact.

    Torch has no switch for this but one that also permits bfloat16, which only some processors take up.
    The fused attention kernel is several times slower under it, so the plain one is used.
    """
    setting: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    former, matrix = setting.fp32_precision, torch.linspace(0, 1, 256 * 256).view(256, 256).cos()
    exact = matrix @ matrix
    setting.fp32_precision = "bf16"
    usable = device.type == "cpu" and _has_bfloat16() and torch.allclose(matrix @ matrix, exact, rtol=1e-5)
    if not usable:
        setting.fp32_precision = former
    try:
        with sdpa_kernel(SDPBackend.MATH) if usable else nullcontext():
            yield
    finally:
        setting.fp32_precision = former


def tune(model: Any, *, repack: bool) -> Any:
    """Prepare a model for inference. `repack` copies the weights into a layout that speeds up decoding."""
    halved = repack and model.dtype == torch.bfloat16 and _has_bfloat16()  # Else each product repacks anew.
    if model.device.type == "cpu" and (model.dtype == torch.float32 or halved) and _onednn_works():
        # A language model's logits are large, and another kernel's rounding would show in a perplexity.
        kept = None if repack else model.get_output_embeddings()
        for parent in [module for module in model.modules() if any(module.children())]:
            for name in [
                name
                for name, child in parent.named_children()
                if type(child) in (nn.Linear, Conv1D) and child is not kept
            ]:
                setattr(parent, name, _OneDnnLinear(getattr(parent, name), repack))
        for parameter in model.parameters() if repack else ():
            parameter.data = parameter.data.clone()  # The last of them would keep the whole file mapped.
    return model.eval().requires_grad_(False)


def load_exact(auto_class: str, name: str) -> Any:
    """A model in float32 on the best device. In half precision a score moves with its batch."""
    return tune(from_pretrained(auto_class, name, dtype=torch.float32).to(best_device()), repack=False)
