"""The provider against the installed vLLM: `pytest -m vllm`.

Only the engine's core, the child process that needs a GPU, is replaced. Argument checks, `AsyncLLM`,
detokenising and stop strings are vLLM's own. The last test runs the real core.
"""

import asyncio
import gc
import json
import os
import time
from types import SimpleNamespace
from unittest.mock import create_autospec

import numpy as np
import pytest

from ecn_core.errors import InputError, UnavailableError
from ecn_core.loop import in_background
from providers import CallError, ProviderError, get_provider
from providers.errors import ContextError
from providers.local.hub import from_pretrained
from providers.vllm import has_gpu

pytestmark = pytest.mark.vllm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPLY = "That sounds hard 🫂 and I am here."


class Core:
    """Answers one request at a time with `tokens`, a token every `pause` seconds."""

    def __init__(self):
        from vllm.v1.engine.core_client import AsyncMPClient

        self.tokenizer = from_pretrained("AutoTokenizer", MODEL)
        self.tokens = [*self.tokenizer.encode(REPLY), self.tokenizer.eos_token_id]
        self.pause, self.finish, self.failure = 0.002, "STOP", None
        self.configs, self.requests, self.aborted, self.pending = [], [], [], {}
        self.wanted = {}
        self.client = create_autospec(AsyncMPClient, instance=True)
        self.client.resources = SimpleNamespace(engine_dead=False, stop_requested=False)
        self.client.get_supported_tasks_async.return_value = ("generate",)
        self.client.add_request_async.side_effect = self.add
        self.client.abort_requests_async.side_effect = self.abort
        self.client.get_output_async.side_effect = self.step

    def start(self, vllm_config, **options):
        self.configs.append(vllm_config)
        if self.failure:
            raise self.failure
        return self.client

    def add(self, request):
        assert in_background()
        self.requests.append(request)
        self.wanted[request.request_id] = request.sampling_params.logprob_token_ids
        self.pending[request.request_id] = self.tokens[: request.sampling_params.max_tokens]

    def abort(self, request_ids):
        self.aborted += request_ids
        for name in request_ids:
            self.pending.pop(name, None)

    async def step(self):
        from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
        from vllm.v1.outputs import LogprobsLists

        await asyncio.sleep(self.pause)
        if not self.pending:
            return EngineCoreOutputs()
        if self.failure:
            raise self.failure
        name, left = next(iter(self.pending.items()))
        output = EngineCoreOutput(name, [left.pop(0)])
        if wanted := self.wanted.get(name):
            ids = np.array([[output.new_token_ids[0], *wanted]])
            output.new_logprobs = LogprobsLists(ids, np.full(ids.shape, np.log(0.05)), np.array([1]))
        if not left:
            del self.pending[name]
            output.finish_reason = FinishReason[
                self.finish if output.new_token_ids == self.tokens[-1:] else "LENGTH"
            ]
        return EngineCoreOutputs(outputs=[output])


@pytest.fixture
def core(monkeypatch):
    on_cpu = not has_gpu()
    if on_cpu:
        monkeypatch.setenv("VLLM_TARGET_DEVICE", "cpu")
    pytest.importorskip("vllm")
    from vllm.platforms import current_platform
    from vllm.v1.engine.core_client import EngineCoreClient

    if on_cpu:  # That step looks for the CPU kernels, which only a real core uses.
        monkeypatch.setattr(current_platform, "check_and_update_config", lambda config: None)
    core = Core()
    monkeypatch.setattr("providers.vllm.has_gpu", lambda: True)
    monkeypatch.setattr(EngineCoreClient, "make_async_mp_client", core.start)
    return core


def provider(**options):
    return get_provider(f"vllm:{MODEL}", **options)


def adapter(folder, **changes):
    config = {"r": 8, "lora_alpha": 16, "target_modules": ["q_proj"], "base_model_name_or_path": "org/base"}
    (folder / "adapter_config.json").write_text(json.dumps(config | changes))
    return str(folder)


def test_one_lazy_engine_gets_the_prompt_and_settings(core, monkeypatch):
    monkeypatch.delenv("VLLM_NO_USAGE_STATS", raising=False)
    model = provider(engine_args={"max_model_len": 256})
    assert not core.configs
    reply = model.invoke("Hello", temperature=0.3, top_p=0.9, max_tokens=99, seed=5)
    model.invoke("Hello", seed=2**64 - 1)

    (config,), (first, second) = core.configs, core.requests
    assert config.cache_config.enable_prefix_caching and not config.lora_config
    assert os.environ["VLLM_NO_USAGE_STATS"] == "1"
    prompt, sent = first.prompt_token_ids, first.sampling_params
    assert core.tokenizer.decode(prompt).endswith("user\nHello<|im_end|>\n<|im_start|>assistant\n")
    assert (sent.temperature, sent.top_p, sent.max_tokens, sent.seed) == (0.3, 0.9, 99, 5)
    assert (second.sampling_params.max_tokens, second.sampling_params.seed) == (256 - len(prompt), 2**63 - 1)
    assert (reply.text, reply.response_metadata["finish_reason"]) == (REPLY, "stop")
    assert reply.usage_metadata["input_tokens"] == len(prompt)
    assert reply.usage_metadata["output_tokens"] == len(core.tokens)
    revision = model.revision()
    assert len(revision["revision"]) == 40 and json.dumps(revision)
    with pytest.raises(ContextError):
        model.invoke("word " * 300)
    with pytest.raises(InputError, match="temperature"):
        model.invoke("Hello", temperature=-1)


def test_streams_deltas_and_says_why_it_ended(core):
    model = provider()
    pieces = [chunk.text for chunk in model.stream("Hello") if chunk.text]
    assert len(pieces) > 1 and "".join(pieces) == REPLY
    assert model.invoke("Hello", stop=[" hard"]).text == "That sounds"
    assert model.invoke("Hello", max_tokens=2).response_metadata["finish_reason"] == "length"
    core.finish = "REPETITION"
    assert model.invoke("Hello").response_metadata["finish_reason"] == "length"
    for core.finish in ("ABORT", "ERROR"):
        with pytest.raises(CallError, match=core.finish.lower()):
            model.invoke("Hello")


async def test_a_queued_call_outlasts_the_timeout_while_others_advance(core):
    model = provider(timeout=1)
    await asyncio.to_thread(model.load)
    core.pause, started = 0.02, time.monotonic()
    replies = await asyncio.gather(*(model.ainvoke("Hello") for _ in range(12)))
    assert time.monotonic() - started > 2
    assert {reply.text for reply in replies} == {REPLY}


def test_a_stalled_engine_times_out_and_the_request_is_aborted(core):
    core.pause = 60
    with pytest.raises(CallError, match="silent"):
        provider(timeout=1).invoke("Hello")
    assert core.aborted == [core.requests[0].request_id]


async def test_cancelling_aborts_the_request(core):
    model, core.pause = provider(), 60
    await asyncio.to_thread(model.load)
    call = asyncio.create_task(model.ainvoke("Hello"))
    for seen in (core.requests, core.aborted):
        async with asyncio.timeout(10):
            while not seen:  # noqa: ASYNC110 (another thread fills it)
                await asyncio.sleep(0.01)
        call.cancel()
    assert core.aborted == [core.requests[0].request_id]


def test_a_rejected_request_fails_alone(core):
    from vllm.exceptions import VLLMValidationError

    model = provider()
    for error in (VLLMValidationError("out of range"), RuntimeError("out of range")):
        core.client.add_request_async.side_effect = error
        with pytest.raises(CallError, match="out of range"):
            model.invoke("Hello")
    core.client.add_request_async.side_effect = core.add
    assert model.invoke("Hello").text == REPLY


def test_a_dead_engine_ends_this_call_and_later_ones(core):
    from vllm.v1.engine.exceptions import EngineDeadError

    model = provider()
    model.load()
    core.failure = EngineDeadError()
    for _ in range(2):
        with pytest.raises(ProviderError, match="died"):
            model.invoke("Hello")


def test_a_failed_start_is_not_repeated(core):
    model, core.failure = provider(), RuntimeError("Engine core initialization failed")
    for _ in range(2):
        with pytest.raises(UnavailableError, match="initialization failed"):
            model.invoke("Hello")
    assert len(core.configs) == 1


def test_an_unknown_engine_argument_is_named(core):
    with pytest.raises(InputError, match="max_length"):
        provider(engine_args={"max_length": 1}).load()


def test_the_engine_is_shut_down_at_exit_or_with_its_provider(core, monkeypatch):
    hooks = []
    monkeypatch.setattr("providers.vllm.atexit", SimpleNamespace(register=lambda *hook: hooks.append(hook)))
    model = provider()
    model.invoke("Hello")
    ((hook, argument),) = hooks
    hook(argument)
    assert core.client.shutdown.call_count == 1
    del model
    time.sleep(0.2)  # The background loop lets go of the call.
    gc.collect()
    assert core.client.shutdown.call_count == 2


@pytest.mark.parametrize(("changes", "size"), [({"r": 4}, 8), ({"rank_pattern": {"q_proj": 48}}, 64)])
def test_an_adapter_sizes_the_engine_and_goes_with_each_request(core, tmp_path, changes, size):
    provider(adapter=adapter(tmp_path, **changes)).invoke("Hello")
    assert core.configs[0].lora_config.max_lora_rank == size
    lora = core.requests[0].lora_request
    assert lora.lora_path == str(tmp_path.resolve())
    core.client.add_lora_async.assert_awaited_once_with(lora)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"bias": "all"}, "bias"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"r": 1024}, "rank 1024"),
    ],
)
def test_an_unsupported_adapter_is_refused_before_the_engine_starts(core, tmp_path, changes, reason):
    with pytest.raises(InputError, match=reason):
        provider(adapter=adapter(tmp_path, **changes)).invoke("Hello")
    assert not core.configs


async def test_probabilities_are_read_stem_by_stem_in_the_prompts_order(core):
    chances = await provider().probabilities(["One:", "Two:"], ["7", "75", "8"])
    assert chances == pytest.approx(np.tile([0.05 - 0.05**2, 0.05**2, 0.05], (2, 1)))
    asked = [core.tokenizer.decode(request.prompt_token_ids) for request in core.requests]
    assert asked == ["One:", "Two:", "One:7", "Two:7"]


def test_an_adapter_for_another_model_frees_the_gpu(core, tmp_path):
    core.client.add_lora_async.side_effect = Exception("Call to add_lora method failed: size mismatch")
    with pytest.raises(InputError, match=r"made for org/base.*size mismatch"):
        provider(adapter=adapter(tmp_path)).invoke("Hello")
    core.client.shutdown.assert_called()


@pytest.mark.models
@pytest.mark.skipif(not has_gpu(), reason="needs a GPU")
async def test_the_real_engine_answers_streams_and_repeats_a_seed():
    pytest.importorskip("vllm")
    model = provider(engine_args={"gpu_memory_utilization": 0.3, "max_model_len": 512, "enforce_eager": True})
    question = "What is the capital of France?"
    replies = await asyncio.gather(*(model.ainvoke(question, temperature=0, max_tokens=24) for _ in range(8)))
    assert all("Paris" in reply.text for reply in replies)
    settings = {"temperature": 1, "max_tokens": 24, "seed": 3}
    whole = await model.ainvoke("Tell me a story.", **settings)
    assert (
        "".join([chunk.text async for chunk in model.astream("Tell me a story.", **settings)]) == whole.text
    )
