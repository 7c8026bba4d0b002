"""A plugin that adds a provider, a stage, a safeguard and a judge. Its pyproject.toml names them."""

import re
from dataclasses import dataclass

from langchain_core.language_models import BaseChatModel, FakeListChatModel

from graphs import Reply, RunningTurn, Safeguard
from judges import Judge, Score
from stages import Stage


def canned(model: str = "How was that for you?") -> BaseChatModel:
    """`--provider canned:TEXT` always says TEXT. Any LangChain chat model may be returned."""
    return FakeListChatModel(responses=[model])


ONE_QUESTION = Stage("one_question", "Reply with one gentle question about this: {query}")


@dataclass
class NoLinks(Safeguard):
    """`[safeguards] no-links = { instead = "..." }` in a pipeline file."""

    instead: str = "our website"
    name = "no-links"

    async def before_sending(self, turn: RunningTurn, reply: Reply) -> Reply:
        text, removed = re.subn(r"https?://\S+", lambda _: self.instead, reply.text)
        turn.report(self.name, removed)
        return Reply(text, reply.outcome)


class Questions(Judge):
    name = "questions"

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        return [Score(response.count("?")) for response in responses]
