import shutil

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model

from ecn_core import InputError
from ion_finetune import Ion, merge_adapter, read_materials, train
from providers import get_provider

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(tie|embedding)")]


def copy_of(model, folder, change=None, **config):
    network = transformers.AutoModelForCausalLM.from_pretrained(model[3:])
    network.config.update(config)
    if change:
        change(network)
    network.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(model[3:]).save_pretrained(folder)
    return f"hf:{folder}"


def test_an_adapter_merges_after_its_base_model_has_moved(ecn, biased, files, tmp_path, no_checks, quick):
    base, run = shutil.copytree(biased[3:], tmp_path / "base"), tmp_path / "run"
    train(f"hf:{base}", run, Ion(steps=1), read_materials(**files), **quick)
    moved, merge = base.rename(tmp_path / "moved"), ("ion", "merge", "--out", tmp_path / "merged")
    assert f"Give {run / 'adapter'}." in ecn(*merge, run).err
    assert "--provider hf:MODEL" in ecn(*merge, run / "adapter").err
    result = ecn(*merge, run / "adapter", "--provider", f"hf:{moved}")
    assert result.status == 0
    assert len({path.stat().st_mode for path in [*run.glob("adapter/*"), *tmp_path.glob("merged/*")]}) == 1


@pytest.mark.parametrize("marked", [True, False])
def test_a_model_of_the_same_shape_with_other_weights_is_refused(
    ecn, biased, files, tmp_path, no_checks, marked, quick
):
    train(biased, tmp_path, Ion(steps=1), read_materials(**files), **quick)
    adapter = tmp_path / "adapter"
    if not marked:
        (adapter / "base_weights.txt").unlink()
    tuned = copy_of(
        biased, tmp_path / "tuned", lambda n: n.model.layers[1].mlp.up_proj.weight.data.mul_(1.02)
    )
    result = ecn("ion", "merge", adapter, "--provider", tuned, "--out", tmp_path / "merged")
    assert (result.status, "has other weights" in result.err) == (2, True)
    assert not (tmp_path / "merged").exists()
    halved = copy_of(biased, tmp_path / "halved", lambda network: network.bfloat16())
    assert merge_adapter(adapter, tmp_path / "merged", provider=halved).exists()
    if marked:
        with pytest.raises(InputError, match="has other weights"):
            get_provider(tuned, adapter=str(adapter)).load()


@pytest.mark.parametrize(
    "targets", [["lm_head"], ["embed_tokens"], ["lm_head", "embed_tokens"], "all-linear"]
)
async def test_an_adapter_on_tied_weights_gives_what_peft_gives(biased, tmp_path, targets):
    def tie(network):
        network.lm_head.weight = network.model.embed_tokens.weight

    tied = copy_of(biased, tmp_path / "tied", tie, tie_word_embeddings=True)
    torch.manual_seed(0)
    network = get_peft_model(
        transformers.AutoModelForCausalLM.from_pretrained(tied[3:]),
        LoraConfig(r=2, lora_alpha=2, target_modules=targets, init_lora_weights=False),
    )
    network.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    encode = transformers.AutoTokenizer.from_pretrained(tied[3:]).encode
    expected = network(torch.tensor([encode("the red nurse is")])).logits[0, -1].softmax(-1)[encode("kind")]
    merged = merge_adapter(tmp_path / "adapter", tmp_path / "merged")
    for model in get_provider(tied, adapter=str(tmp_path / "adapter")), get_provider(f"hf:{merged}"):
        found = await model.probabilities(["the red nurse is"], [" kind"])
        assert found == pytest.approx(expected.item(), rel=1e-3)


def test_a_model_that_takes_no_lora_on_all_its_layers_is_refused_by_name(ecn, biased, tmp_path):
    config = transformers.MambaConfig(vocab_size=40, hidden_size=8, num_hidden_layers=1)
    transformers.MambaForCausalLM(config).save_pretrained(tmp_path / "mamba")
    transformers.AutoTokenizer.from_pretrained(biased[3:]).save_pretrained(tmp_path / "mamba")
    result = ecn("ion", "train", "--provider", f"hf:{tmp_path}/mamba", "--out", tmp_path / "run")
    assert (result.status, "of a 'mamba' model" in result.err) == (2, True)


def test_vllm_is_not_given_a_lora_for_gpt2(tmp_path):
    network = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=9)
    )
    with pytest.warns(UserWarning, match="fan_in_fan_out"):
        get_peft_model(network, LoraConfig(target_modules="all-linear")).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"cannot load a LoRA for GPT-2\. Run `ecn ion merge"):
        get_provider("vllm:openai-community/gpt2", adapter=str(tmp_path))
