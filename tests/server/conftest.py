from contextlib import ExitStack

import openai
import pytest

from graphs import create_app
from judges import FunctionJudge
from providers import get_provider

WORDS = FunctionJudge("words", lambda reply, _: len(reply.split()))


@pytest.fixture
def serve(running):
    """Start a server, and give the official client for it."""
    with ExitStack() as stack:

        def start(provider="fake", pipelines="ecn,ecn-fast,standard", **options):
            url = stack.enter_context(
                running(create_app(pipelines, provider, [WORDS], **{"details": True, **options}))
            )
            return stack.enter_context(openai.OpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0))

        yield start


@pytest.fixture
def upstream(server):
    """The real OpenAI client, on the mock."""
    return get_provider("gpt-4.1", base_url=server.url, backoff=0)
