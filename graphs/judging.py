"""The nodes that score the reply."""

import asyncio
from typing import Any

from ecn_core.notices import notify
from graphs.calling import announce
from graphs.state import CascadeState, demographics_of, introduced, query_of
from judges import Judge, Score


def unscorable(judge: Judge, outcome: str | None) -> Score | None:
    """The score of a reply that is none. A cut-off reply is scored, as the paper's were."""
    if "response" in judge.reads and outcome not in ("ok", "cut_off"):
        return judge.unscored(f"the reply was {outcome}")
    return None


def message_for(judge: Judge, query: str, demographics: str) -> str:
    return introduced(demographics, query) if judge.reads_demographics else query


async def score_reply(judge: Judge, state: CascadeState, reply: str, outcome: str | None) -> Score:
    """A judge that fails must not cost the person their reply, nor one that loads slowly delay it."""
    message = message_for(judge, query_of(state), demographics_of(state))
    try:
        await asyncio.to_thread(judge.load)
        return unscorable(judge, outcome) or await judge.score_one(reply, message)
    except Exception as error:
        notify(f"The judge '{judge.name}' failed, so the reply is unscored. {type(error).__name__}: {error}")
        return judge.unscored(f"the judge failed with {type(error).__name__}")


async def run_judge(judge: Judge, state: CascadeState) -> dict[str, Any]:
    announce(judge.name, "judging")
    score = await score_reply(judge, state, str(state["messages"][-1].text), state["outcome"])
    return {"scores": {**state["scores"], judge.name: score.as_dict()}}
