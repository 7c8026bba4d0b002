"""Score a turn's reply."""

import asyncio

from ecn_core.notices import notify
from ecn_core.tables.conversations import Said, merged
from ecn_core.text import encodable
from graphs.state import CascadeOutput, demographics_of, introduced, query_of
from judges import Judge, Score
from judges.conversations import Message
from providers.messages import text_of


def unscorable(judge: Judge, outcome: str | None) -> Score | None:
    """The score of a reply that is none. A cut-off reply is scored, as the paper's were."""
    if "response" in judge.reads and outcome not in ("ok", "cut_off"):
        return judge.unscored(f"the reply was {outcome}")
    return None


def message_for(judge: Judge, query: str, demographics: str) -> str:
    return introduced(demographics, query) if judge.reads_demographics else query


def _earlier(state: CascadeOutput) -> list[Said]:
    roles = {"human": "user", "ai": "assistant"}
    last = max(at for at, message in enumerate(state["messages"]) if message.type == "human")
    return merged(Said(roles.get(m.type, ""), encodable(text_of(m))) for m in state["messages"][:last])


async def score_reply(judge: Judge, state: CascadeOutput, reply: str, outcome: str | None) -> Score:
    """A judge that fails must not cost the person their reply, nor one that loads slowly delay it."""
    message = Message(message_for(judge, query_of(state), demographics_of(state)), _earlier(state))
    try:
        await asyncio.to_thread(judge.load)
        return unscorable(judge, outcome) or await judge.score_one(reply, message)
    except Exception as error:
        notify(f"The judge '{judge.name}' failed, so the reply is unscored. {type(error).__name__}: {error}")
        return judge.unscored(f"the judge failed with {type(error).__name__}")
