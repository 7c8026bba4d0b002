"""The nodes that score the reply."""

import asyncio
from typing import Any

from graphs.calling import announce
from graphs.state import CascadeState, query_of
from judges import Judge, Score


def unscorable(judge: Judge, outcome: str | None) -> Score | None:
    """The score of a reply that is none. A cut-off reply is scored, as the paper's were."""
    if "response" in judge.reads and outcome not in ("ok", "cut_off"):
        return judge.unscored(f"the reply was {outcome}")
    return None


async def score_reply(judge: Judge, reply: str, query: str, outcome: str | None) -> Score:
    return unscorable(judge, outcome) or (await asyncio.to_thread(judge.score, [reply], [query]))[0]


async def run_judge(judge: Judge, state: CascadeState) -> dict[str, Any]:
    announce(judge.name, "judging")
    score = await score_reply(judge, str(state["messages"][-1].text), query_of(state), state["outcome"])
    return {"scores": {**state["scores"], judge.name: score.as_dict()}}
