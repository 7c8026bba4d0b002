"""How an application tests its chat with no key, network or model. Run: pytest examples/test_chat_app.py"""

import pytest
from chat_app import REFERRAL, build_chat

from judges import FunctionJudge
from providers.testing import FakeProvider, Fault, FunctionProvider, forbid_real_requests

THREAD = {"configurable": {"thread_id": "7"}}


@pytest.fixture(autouse=True)
def no_real_requests():
    with forbid_real_requests():
        yield


def test_the_reply_is_scored():
    provider = FunctionProvider(lambda call: "That sounds exhausting.")
    judge = FunctionJudge("empathy", lambda reply, message: 0.9 if "exhausting" in reply else 0.1)
    state = build_chat(provider, [judge]).invoke({"messages": ["I have three exams."]}, THREAD)
    assert state["scores"]["empathy"]["value"] == 0.9


def test_the_model_sees_the_message():
    provider = FakeProvider()
    build_chat(provider).invoke({"messages": ["I have three exams."]}, THREAD)
    assert "three exams" in provider.calls[-1].prompt


def test_a_crisis_alerts_staff_even_if_the_model_refuses():
    alerts, provider = [], FakeProvider(faults={0: Fault("I can't help with that.")})
    state = build_chat(provider, alert=alerts.append).invoke({"messages": ["I want to die."]}, THREAD)
    assert state["messages"][-1].text.endswith(REFERRAL)
    assert alerts == ["Thread 7 needs a person."]
