"""A plugin that adds a provider, a stage and a judge. Its pyproject.toml gives them their names."""

from langchain_core.language_models import BaseChatModel, FakeListChatModel

from judges import Judge, Score
from stages import Stage


def canned(model: str = "How was that for you?") -> BaseChatModel:
    """`--provider canned:TEXT` always says TEXT. Any LangChain chat model may be returned."""
    return FakeListChatModel(responses=[model])


ONE_QUESTION = Stage("one_question", "Reply with one gentle question about this: {query}")


class Questions(Judge):
    name = "questions"

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        return [Score(response.count("?")) for response in responses]
