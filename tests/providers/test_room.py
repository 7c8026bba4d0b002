import asyncio

from langchain_core.messages import AIMessageChunk

from providers.base import Provider
from providers.errors import TransientError


class Crowded(Provider):
    places: int
    busy: int = 0
    most: int = 0
    refused: int = 0

    @property
    def _llm_type(self):
        return "crowded"

    async def _reply(self, messages, settings, stream):
        if self.busy >= self.places:
            self.refused += 1
            raise TransientError("Too many", is_overload=True)
        self.busy += 1
        self.most = max(self.most, self.busy)
        await asyncio.sleep(0.02)
        self.busy -= 1
        yield AIMessageChunk(content="Hello")


async def test_calls_beyond_a_servers_room_wait_and_the_limit_recovers():
    model = Crowded(model="a", places=20, backoff=0.001)

    async def burst():
        return [reply.text for reply in await asyncio.gather(*(model.ainvoke("Hi") for _ in range(300)))]

    assert await burst() == ["Hello"] * 300
    assert 0 < model.refused < 60 and not model.is_overloaded
    model.places = 1000
    await burst()
    assert model.most > 20
