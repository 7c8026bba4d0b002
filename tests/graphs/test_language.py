import pytest

from graphs import build_graph
from providers.testing import FakeProvider


@pytest.mark.parametrize(
    ("message", "told"),
    [
        ("Is that odd, or is it normal?", False),
        ("J'ai enfin eu mon permis !", True),
        ("我的狗昨天死了。", True),
    ],
)
def test_only_a_message_in_another_language_is_told_not_to_get_english(message, told):
    build_graph("ecn-chat", model := FakeProvider(), crisis=False).invoke({"messages": [message]})
    assert ("not answer in English" in model.calls[3].prompt) == told
