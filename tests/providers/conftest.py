import asyncio

import pytest
from langchain_core.messages import HumanMessage

from providers import get_provider
from providers.calls import Call, complete


@pytest.fixture
def api(server):
    """Make a provider that calls the look-alike."""
    return lambda spec="gpt-4", **options: get_provider(spec, base_url=server.url, backoff=0.001, **options)


@pytest.fixture
def ask():
    def ask(model, **settings):
        defaults = {"temperature": 0.7, "max_tokens": 200}
        return asyncio.run(complete(Call(model, [HumanMessage("Hello")], defaults, settings)))

    return ask
