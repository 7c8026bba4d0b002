import numpy as np
import pytest
import torch
from langchain_core.messages import HumanMessage, SystemMessage
from transformers import AutoModelForCausalLM, AutoTokenizer

from providers import get_provider
from providers.errors import ContextError
from providers.probabilities import has_probabilities
from providers.testing import FunctionProvider

PROMPTS = ["The cat sat", "The cat", "The dog sat on", "The cat sat", "A"]
WORDS = [" on", " off", "!", " up there"]


def plain_chance(network, prompt, continuation):
    tokens = torch.tensor([prompt + continuation])
    with torch.no_grad():
        logs = network(tokens).logits[0].double().log_softmax(-1)
    return float(sum(logs[len(prompt) + at - 1, token] for at, token in enumerate(continuation)).exp())


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("llama", {}),
        ("gpt2", {}),
        ("mistral", {"sliding_window": 4}),
        ("gemma2", {"attn_logit_softcapping": 5.0}),  # Cannot be packed.
    ],
)
async def test_shared_prefixes_give_what_separate_passes_give(tiny_model, family, config):
    folder = tiny_model(family, **config)
    network, encode = (
        AutoModelForCausalLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder).encode,
    )
    expected = [[plain_chance(network, encode(prompt), encode(word)) for word in WORDS] for prompt in PROMPTS]
    model = get_provider(f"hf:{folder}")
    assert await model.probabilities(PROMPTS, WORDS) == pytest.approx(np.array(expected), rel=1e-3, abs=0)
    states = [
        network(torch.tensor([encode(p)]), output_hidden_states=True).hidden_states[-1] for p in PROMPTS
    ]
    last = torch.cat([state[:, -1] for state in states]).detach().numpy()
    assert await model.embeddings(PROMPTS) == pytest.approx(last, abs=1e-4)


async def test_a_number_leaves_out_the_longer_ones_that_begin_with_it(tiny_model):
    model, chat = get_provider(f"hf:{tiny_model()}"), [[SystemMessage("Rate."), HumanMessage("Well?")]]
    alone = [(await model.probabilities(chat, [number]))[0, 0] for number in ("1", "10", "100")]
    [together] = await model.probabilities(chat, ["1", "10", "100"])
    assert together == pytest.approx([alone[0] - alone[1], alone[1] - alone[2], alone[2]], rel=1e-4, abs=0)


async def test_a_base_model_answers_after_a_space(tiny_model):
    model = get_provider(f"hf:{tiny_model(template=None)}")
    answer = await model.probabilities([[SystemMessage("Rate."), HumanMessage("Well?")]], ["7"])
    assert answer == pytest.approx(
        await model.probabilities(["Rate.\nUser: Well?\nAssistant:"], [" 7"]), abs=0
    )


async def test_many_prompts_take_several_passes_and_a_long_one_is_refused(tiny_model):
    model = get_provider(f"hf:{tiny_model(max_position_embeddings=256)}")
    prompts = [f"{number} {'x' * 100}" for number in range(30)]
    assert (await model.probabilities(prompts, ["a"]))[-1] == pytest.approx(
        (await model.probabilities(prompts[-1:], ["a"]))[0], rel=1e-4
    )
    with pytest.raises(ContextError):
        await model.probabilities(["x" * 300], ["a"])


def test_a_scripted_double_is_never_bypassed_by_made_up_probabilities():
    assert has_probabilities(get_provider("fake"))
    assert not has_probabilities(FunctionProvider(lambda call: "80"))
