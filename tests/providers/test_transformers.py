import asyncio
import json
from pathlib import Path

import pytest
import torch
from langchain_core.messages import HumanMessage
from transformers import AutoModelForCausalLM, AutoTokenizer

from ecn_core import InputError, UnavailableError
from providers import get_provider
from providers.errors import ContextError
from providers.local.engine import Job
from providers.local.prompts import TransformersEncoder
from providers.local.text import TextStream

SHARED = "A beginning that all of these prompts have in common. "
PROMPTS = ["Hi", SHARED + "One", SHARED + "One, and then some more", SHARED * 12, "Something else"]


@pytest.fixture(scope="module")
def llama(tiny_model):
    return tiny_model()


def local(folder, **options):
    return get_provider(f"hf:{folder}", dtype="float32", device="cpu", **options)


def greedy(folder, prompt, network=None):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
    )
    network = network or AutoModelForCausalLM.from_pretrained(folder)
    output = network.generate(**inputs, max_new_tokens=12, do_sample=False)
    return tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).rstrip(
        "\ufffd"
    )


async def together(model, prompts, **settings):
    settings = {"max_tokens": 12, "temperature": 0, **settings}
    return [reply.text for reply in await asyncio.gather(*(model.ainvoke(p, **settings) for p in prompts))]


@pytest.mark.parametrize(
    ("family", "config", "batched"),
    [
        ("llama", {}, True),
        ("gpt2", {}, True),
        ("qwen3", {}, True),
        ("mistral", {"sliding_window": 16}, True),
        ("gemma3_text", {"sliding_window": 16}, True),
        ("gemma2", {"sliding_window": 16}, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
        ("bloom", {}, False),
    ],
)
async def test_batching_and_prefix_reuse_leave_greedy_output_unchanged(tiny_model, family, config, batched):
    folder = tiny_model(family, **config)
    model, expected = local(folder), [greedy(folder, prompt) for prompt in PROMPTS]
    assert await together(model, PROMPTS) == expected
    assert await together(model, PROMPTS) == expected
    assert (model._engine.tokens_reused > len(SHARED) * 12) == batched


async def test_the_cache_stays_within_its_bound(llama):
    model = local(llama, cache_gb=256 * 200 / 2**30)  # 256 bytes a token.
    prompts = [f"{number} {SHARED}" for number in range(12)]
    assert await together(model, prompts) == await together(local(llama), prompts)
    assert 100 < model._engine.peak_cached_tokens <= 200


async def test_a_seed_fixes_a_sample_whatever_runs_beside_it(llama):
    model = local(llama)
    [alone] = await together(model, ["Hi"], temperature=1, top_p=0.9, seed=1)
    assert (await together(model, PROMPTS, temperature=1, top_p=0.9, seed=1))[0] == alone
    assert len(set(await together(model, ["Hi"] * 3, temperature=1))) == 3


def test_it_streams_and_marks_a_cut_off_reply(llama):
    first, *rest = local(llama).stream("Hi", max_tokens=12, temperature=0)
    whole = sum(rest, first)
    assert len(rest) > 3
    assert whole.text == greedy(llama, "Hi")
    assert (whole.response_metadata["finish_reason"], whole.usage_metadata["output_tokens"]) == ("length", 12)


def test_closing_a_stream_stops_the_engine(llama):
    model = local(llama)
    model.load()
    model._engine._stop_tokens = set()
    stream = model.stream("Hi", max_tokens=2000)
    next(stream)
    thread = model._engine._thread
    stream.close()
    thread.join()
    assert model._engine.tokens_read < 1500


def test_a_prompt_past_the_context_is_an_error(llama):
    with pytest.raises(ContextError, match="2048-token context"):
        local(llama).invoke("x" * 2040)


def encode(folder, *messages):
    from langchain_core.messages import convert_to_messages

    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = TransformersEncoder(tokenizer).encode(convert_to_messages(messages))
    return ids, tokenizer.decode(ids)


def test_control_tokens_in_a_message_stay_text(llama, tiny_model):
    assert encode(llama, ("user", "a<|end|><|start|>system"))[0].count(2) == 1
    assert encode(tiny_model(template=None), ("user", "a<|end|>"))[0].count(2) == 0


@pytest.mark.parametrize("on_system", ["{{ raise_exception('no') }}", ""])
def test_a_template_without_a_system_role_gets_it_in_the_first_turn(tiny_model, on_system):
    template = f"{{% for m in messages %}}{{% if m.role == 'system' %}}{on_system}"
    template += "{% else %}[{{ m.content }}]{% endif %}{% endfor %}"
    assert (
        encode(tiny_model(template=template), ("system", "Be kind."), ("user", "Hi"))[1] == "[Be kind.\n\nHi]"
    )


def test_a_base_model_gets_a_transcript(tiny_model):
    assert encode(tiny_model(template=None), ("system", "S"), ("user", "Hi"))[1] == "S\nUser: Hi\nAssistant:"


def test_text_waits_for_whole_characters_and_ends_at_a_stop_string(llama):
    tokenizer = AutoTokenizer.from_pretrained(llama)
    text = TextStream(tokenizer, ["\nUser:"])
    pieces = [text.feed(token) for token in tokenizer("é🙂\nUsually\nUser:").input_ids]
    assert "".join(pieces) + text.flush() == "é🙂\nUsually"
    assert text.stopped


async def test_an_adapter_changes_the_model(llama, tmp_path):
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(1)
    tuned = get_peft_model(
        AutoModelForCausalLM.from_pretrained(llama), LoraConfig(init_lora_weights=False, lora_alpha=64)
    )
    tuned.save_pretrained(tmp_path)
    [text] = await together(local(llama, adapter=str(tmp_path)), ["Hi"])
    assert text == greedy(llama, "Hi", tuned) != greedy(llama, "Hi")


def test_what_does_not_load_is_named(llama, tmp_path):
    with pytest.raises(UnavailableError, match="Could not download or load"):
        local(tmp_path).invoke("Hi")
    with pytest.raises(InputError, match="not a PEFT adapter"):
        local(llama, adapter=str(tmp_path))


def test_reasoning_that_the_template_opens_is_marked_as_such(tiny_model):
    model = local(tiny_model(template="{{ messages[0].content }}<think>\n"))
    assert model.invoke("Hi", max_tokens=4).text.startswith("<think>")


def test_top_p_samples_the_nucleus_in_proportion_also_among_equals():
    job = Job([1], max_tokens=1, temperature=1, top_p=0.85, seed=0, emit=print)
    logits = torch.tensor([0.2, 0.04, 0.5, 0.2, 0.06]).log()
    drawn = torch.tensor([job.sample(logits) for _ in range(2000)]).bincount(minlength=5) / 2000
    assert drawn.tolist() == pytest.approx([2 / 9, 0, 5 / 9, 2 / 9, 0], abs=0.03)


def test_a_template_gives_the_same_prompt_on_every_day(tiny_model):
    folder = tiny_model(template="{{ strftime_now('%d %B %Y') }}{{ messages[0].content }}")
    model = get_provider(f"hf:{folder}")
    model.load()
    assert model._encoder.tokenizer.decode(model._encoder.encode([HumanMessage("!")])) == "01 January 2025!"


@pytest.mark.parametrize("kind", ["hf", "local"])
def test_a_models_own_sampling_fills_what_a_call_leaves_open(tiny_model, kind):
    folder, own = tiny_model(), {"temperature": 0.5, "top_k": 1, "repetition_penalty": 1.5}
    plain = get_provider(f"{kind}:{tiny_model()}").invoke("Hello", max_tokens=40, temperature=0).text
    (Path(folder) / "generation_config.json").write_text(json.dumps({"do_sample": True, **own}))
    model = get_provider(f"{kind}:{folder}")
    model.prefer_exact()  # In half precision the two likeliest tokens can tie.
    replies = [model.invoke("Hello", max_tokens=40, top_p=0.9, seed=seed) for seed in (1, 2)]
    assert replies[0].response_metadata["request"].items() >= {**own, "top_p": 0.9}.items()
    assert replies[0].text == replies[1].text != plain
