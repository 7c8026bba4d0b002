"""What holds without vLLM. test_vllm_wheel.py checks the engine's side."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ecn_core.errors import EXTRAS, InputError, UnavailableError
from providers import get_provider
from providers.openai import OpenAIChat
from providers.switch import forbid_real_requests

URL = "http://localhost:8000/v1"


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """An `nvidia-smi` that lists one GPU."""
    if os.name == "nt":
        pytest.skip("needs a shell")
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: Test (UUID: GPU-0)'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return tool


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setitem(EXTRAS, "vllm", ())


@pytest.mark.parametrize("modules", [(), ("not_installed",)])
def test_no_gpu_names_the_alternatives_with_or_without_the_extra(monkeypatch, modules):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setitem(EXTRAS, "vllm", modules)
    with pytest.raises(UnavailableError, match=r"no GPU.*hf:org/model.*vllm:org/model with --base-url"):
        get_provider("vllm:org/model")


@pytest.mark.skipif(any(Path("/dev").glob("nvidia*")) or Path("/dev/kfd").exists(), reason="has a GPU")
@pytest.mark.parametrize(
    "script", ["echo 'No devices were found'", "echo 'GPU access blocked'; exit 9", None]
)
def test_a_driver_that_is_idle_broken_or_missing_is_no_gpu(gpu, script):
    if script:
        gpu.write_text(f"#!/bin/sh\n{script}\n")
    else:
        gpu.unlink()
    with pytest.raises(UnavailableError, match="no GPU"):
        get_provider("vllm:org/model")


def test_a_gpu_without_the_extra_gives_the_install_command(gpu, monkeypatch):
    monkeypatch.setitem(EXTRAS, "vllm", ("not_installed",))
    with pytest.raises(UnavailableError, match=r"pip install .*\[vllm\]"):
        get_provider("vllm:org/model")


def test_a_server_needs_no_gpu_and_never_gets_the_openai_key(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("VLLM_API_KEY", "for-vllm")
    model = get_provider("vllm:org/model", base_url=URL, timeout=7)
    assert isinstance(model, OpenAIChat)
    assert (model.model, model.base_url, model.timeout) == ("org/model", URL, 7)
    assert model.api_key.get_secret_value() == "for-vllm"


def test_an_adapter_with_a_server_is_refused():
    with pytest.raises(InputError, match="name the served LoRA as the model"):
        get_provider("vllm:org/model", base_url=URL, adapter="folder")


def test_a_missing_model_is_named():
    with pytest.raises(InputError, match="model: Field required"):
        get_provider("vllm")


def test_a_folder_that_is_no_adapter_is_refused_at_once(gpu, installed, tmp_path):
    with pytest.raises(InputError, match="not a PEFT adapter"):
        get_provider("vllm:org/model", adapter=str(tmp_path))


def test_the_description_has_the_adapter_and_no_token(gpu, installed, tmp_path, monkeypatch):
    (tmp_path / "adapter_config.json").write_text("{}")
    monkeypatch.chdir(tmp_path)
    model = get_provider("vllm:org/model", adapter=".", engine_args={"hf_token": "secret"})
    assert model.describe() == {"provider": "vllm", "model": "org/model", "adapter": str(tmp_path.resolve())}
    assert "secret" not in repr(model)


def test_the_switch_keeps_the_engine_from_starting(gpu, installed):
    with forbid_real_requests(), pytest.raises(UnavailableError, match="forbidden"):
        get_provider("vllm:org/model").invoke("Hello")


def test_importing_loads_nothing_heavy():
    heavy = "{'torch', 'vllm', 'openai'}"
    code = f"import sys, providers.vllm; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
