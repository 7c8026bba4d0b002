import openai
import pytest

from providers.testing import FakeProvider, Fault, FunctionProvider


def test_a_response_whole_and_streamed(serve):
    client = serve(model := FunctionProvider(lambda _: "You are not alone."))
    history = [
        {"role": "user", "content": "Hello."},
        *client.responses.create(model="standard", input="Hello.").output,
    ]
    asked = {"model": "standard", "instructions": "Be brief.", "max_output_tokens": 50}
    asked["input"] = [
        *history,
        {"role": "user", "content": [{"type": "input_text", "text": "I lost my job."}]},
    ]
    whole = client.responses.create(**asked)
    with client.responses.stream(**asked) as stream:
        events = list(stream)
        final = stream.get_final_response()
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert (
        whole.output_text == final.output_text == "".join(deltas) == "You are not alone." and len(deltas) == 4
    )
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (whole.status, whole.usage.output_tokens, whole.ecn["crisis"]) == ("completed", 4, False)
    call = model.calls[-1]
    assert [m.text for m in call.messages[1:]] == ["Hello.", "You are not alone.", "I lost my job."]
    assert call.messages[0].text.startswith("Be brief.") and call.settings["max_tokens"] == 50


def test_a_cut_off_response_is_incomplete_and_a_broken_one_fails(serve):
    client = serve(
        FakeProvider(faults={0: Fault("Cut short", finish="length"), 1: Fault.transient("Half a")})
    )
    assert (
        client.responses.create(model="standard", input="Hi.").incomplete_details.reason
        == "max_output_tokens"
    )
    with pytest.raises(openai.APIError, match="failed"):
        list(client.responses.create(model="standard", input="Hi.", stream=True))


def test_nothing_is_stored(serve):
    with pytest.raises(openai.BadRequestError, match="stores nothing"):
        serve().responses.create(model="ecn", input="Hi.", previous_response_id="resp_1")
