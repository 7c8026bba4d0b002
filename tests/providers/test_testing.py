import asyncio
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecn_core import UnavailableError
from providers import CallError, get_provider
from providers.reasoning import VisibleStream, visible
from providers.testing import FakeProvider, Fault, FunctionProvider, forbid_real_requests


def test_the_fake_answers_from_the_prompt_alone():
    model = FakeProvider()
    first, second, again = (model.invoke(text).text for text in ("a", "b", "a"))
    assert first == again != second
    assert [call.prompt for call in model.calls] == ["a", "b", "a"]


def test_a_function_may_be_sync_or_async():
    async def shout(call):
        return call.prompt.upper()

    assert FunctionProvider(shout).invoke("hi").text == "HI"
    assert FunctionProvider(lambda call: str(call.settings)).invoke("hi", top_p=1).text == "{'top_p': 1}"


def test_injected_faults_pass_through_the_real_retry_layer():
    model = FakeProvider(faults={0: Fault.transient(), 2: Fault.transient("Half")})
    assert model.invoke("a").text
    with pytest.raises(CallError, match="broke off"):
        list(model.stream("a"))
    assert len(model.calls) == 3


def test_the_switch_stops_real_requests_only(server):
    real = get_provider("gpt-4", base_url=server.url)
    with forbid_real_requests():
        assert FakeProvider().invoke("a").text
        with pytest.raises(UnavailableError, match="forbidden"):
            real.invoke("a")
    assert not server.requests
    assert real.invoke("a").text


async def test_the_rate_limit_counts_concurrent_calls_and_retries():
    model = FakeProvider(rpm=1200, faults={0: Fault.transient(), 1: Fault.transient()})
    started = time.monotonic()
    await asyncio.gather(*(model.ainvoke("a") for _ in range(5)))
    assert time.monotonic() - started >= 6 / 20


@given(
    st.lists(st.sampled_from(["Hi", " ", "\n", "<3", "<think>secret</think>", "a < b"])), st.integers(1, 9)
)
def test_a_stream_shows_no_reasoning_however_it_is_split(parts, size):
    text, stream = "".join(parts) + "<think>secret", VisibleStream()
    seen = [stream.shown for at in range(0, len(text), size) if stream.feed(text[at : at + size])]
    assert all(stream.shown.startswith(earlier) for earlier in seen)
    assert stream.shown == visible(text) == "".join(part for part in parts if "secret" not in part).strip()


def test_reasoning_that_the_template_opened_is_removed():
    assert visible("secret</think>\nHello") == "Hello"
