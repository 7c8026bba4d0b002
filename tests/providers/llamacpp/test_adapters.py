import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM

from ecn_core import InputError
from providers import get_provider

WORDS = [" on", " off", "!", " up there", "é"]


def local(name, **options):
    return get_provider(f"local:{name}", **options)


@pytest.mark.parametrize("options", [{}, {"use_rslora": True, "alpha_pattern": {"q_proj": 2}}])
async def test_an_adapter_predicts_as_it_does_in_peft(llama, tmp_path, options):
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(1)
    config = LoraConfig(init_lora_weights=False, lora_alpha=16, target_modules="all-linear", **options)
    get_peft_model(AutoModelForCausalLM.from_pretrained(llama), config).save_pretrained(tmp_path)
    tuned, expected, plain = [
        await model.probabilities(["The cat sat"], WORDS)
        for model in (
            local(llama, adapter=str(tmp_path), quantisation="F16"),
            get_provider(f"hf:{llama}", adapter=str(tmp_path)),
            local(llama, quantisation="F16"),
        )
    ]
    assert tuned == pytest.approx(expected, rel=0.1, abs=0)
    assert tuned != pytest.approx(plain, rel=0.5, abs=0)


def test_an_adapter_for_other_weights_of_the_same_shape_is_refused(llama, tiny_model, tmp_path):
    from peft import LoraConfig, get_peft_model

    from ion_finetune.adapter import save_adapter

    save_adapter(get_peft_model(AutoModelForCausalLM.from_pretrained(llama), LoraConfig()), tmp_path / "a")
    local(llama, adapter=str(tmp_path / "a")).load()
    other = shutil.copytree(llama, tmp_path / "other")
    network = AutoModelForCausalLM.from_pretrained(llama)
    network.model.norm.weight.data.mul_(1.1)
    network.save_pretrained(other)
    with pytest.raises(InputError, match=r"^The adapter .* has other weights"):
        local(other, adapter=str(tmp_path / "a")).load()


@pytest.mark.parametrize(
    ("options", "size", "cause"), [({"use_dora": True}, 32, "plain LoRA"), ({}, 64, "does not fit")]
)
def test_an_adapter_that_would_run_wrongly_is_refused(llama, tiny_model, tmp_path, options, size, cause):
    from peft import LoraConfig, get_peft_model

    base = AutoModelForCausalLM.from_pretrained(tiny_model(hidden_size=size))
    get_peft_model(base, LoraConfig(**options)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=cause):
        local(llama, adapter=str(tmp_path)).load()
