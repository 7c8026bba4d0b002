"""A converted model tokenises and predicts as the original does."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage, SystemMessage
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from ecn_core import InputError
from providers import get_provider

PROMPTS = ["The cat sat", "The cat", "A beginning that is long enough for positions to matter. " * 4]
WORDS = [" on", " off", "!", " up there", "日"]
TEXTS = [
    "I'm 52, and I'VE paid $1,084.50!!\n\n  It's   fine.\n",
    "¿Qué pasó? 我很难过 🙂 привет",
    " a\tb 12345",
]
LLAMA3_ROPE = dict(rope_type="llama3", rope_theta=100.0, factor=8.0, original_max_position_embeddings=64)
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def both(name, **options):
    pair = get_provider(f"local:{name}", **options), get_provider(f"hf:{name}", dtype="float32")
    for model in pair:
        model.load()
    return pair


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("llama", {"attention_bias": True, "head_dim": 16}),
        ("llama", {"rope_parameters": LLAMA3_ROPE | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}}),
        ("mistral", {"sliding_window": 512}),
        ("smollm3", {"num_hidden_layers": 4}),
        ("granite", dict(attention_multiplier=0.2, embedding_multiplier=3.0, residual_multiplier=0.5)),
    ],
)
async def test_each_family_predicts_as_in_transformers(tiny_model, family, config):
    converted, original = both(tiny_model(family, **config), quantisation="F16")
    for prompts in PROMPTS, [[SystemMessage("Rate."), HumanMessage(PROMPTS[2])]]:
        expected = await original.probabilities(prompts, WORDS)
        assert await converted.probabilities(prompts, WORDS) == pytest.approx(expected, rel=0.1, abs=0)


def byte_level(*before, use_regex=True):
    core = Tokenizer(models.BPE())
    steps = [*before, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)]
    core.pre_tokenizer = pre_tokenizers.Sequence(steps) if before else steps[0]
    return core


def sentencepiece():
    core = Tokenizer(models.BPE(byte_fallback=True))
    core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return core


def with_tokenizer(tiny_model, core):
    folder, fallback = Path(tiny_model(vocab_size=600)), core.model.byte_fallback
    special = ["<|start|>", "<|pad|>", "<|end|>", *(f"<0x{byte:02X}>" for byte in range(256 * fallback))]
    alphabet = [] if fallback else pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=special, initial_alphabet=alphabet)
    core.train_from_iterator([TEXTS[0], *PROMPTS] * 3, trainer)
    saved = json.loads(core.to_str())
    (folder / "tokenizer.json").write_text(json.dumps(saved | {"added_tokens": saved["added_tokens"][:3]}))
    return folder


@pytest.mark.parametrize(
    "core",
    [
        byte_level(),
        byte_level(pre_tokenizers.Digits(individual_digits=True)),
        byte_level(pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated"), use_regex=False),
        sentencepiece(),
    ],
    ids=["gpt-2", "smollm", "llama-3", "llama-2"],
)
def test_each_kind_of_tokenizer_gives_the_same_tokens(tiny_model, core):
    converted, original = both(with_tokenizer(tiny_model, core))

    @given(st.lists(st.sampled_from([*TEXTS, *"a1 '.\n", "cat", "'s"]), min_size=1).map("".join))
    def check(text):
        assert converted._encoder.encode(text) == original._encoder.encode(text)

    check()


def test_what_llama_cpp_would_run_differently_is_refused(tiny_model):
    for folder, cause in (
        (with_tokenizer(tiny_model, byte_level(pre_tokenizers.Punctuation())), "tokenizer splits"),
        (tiny_model(rope_parameters={"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}), "'linear'"),
        (tiny_model(hidden_act="gelu"), "layers differ"),
    ):
        with pytest.raises(InputError, match=cause):
            get_provider(f"local:{folder}").load()


@pytest.mark.models
@pytest.mark.parametrize(("quantisation", "most_distance"), [("F16", 0.01), ("Q8_0", 0.15)])
async def test_a_published_model_tokenises_and_predicts_as_the_original(quantisation, most_distance):
    converted, original = both("HuggingFaceTB/SmolLM2-135M-Instruct", quantisation=quantisation)
    for prompt in [*TEXTS, *([SystemMessage(text), HumanMessage(text)] for text in TEXTS)]:
        assert converted._encoder.encode(prompt) == original._encoder.encode(prompt)
    prompts = ["The capital of France is", "When my dog died, I felt very"]
    words = [" Paris", " the", " a", " sad", " lonely", " guilty", " photosynthesis"]
    found, expected = [await model.probabilities(prompts, words) for model in (converted, original)]
    assert found.argmax(1).tolist() == expected.argmax(1).tolist() == [0, 3]
    assert np.abs(found - expected).sum(1).max() < most_distance
    assert np.log(found) == pytest.approx(np.log(expected), abs=10 * most_distance)
