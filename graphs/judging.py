"""The nodes that score the reply."""

import asyncio
from typing import Any

from graphs.calling import announce
from graphs.state import CascadeState, query_of
from judges import Judge, Score

SCORED_OUTCOMES = ("ok", "cut_off")


async def score_reply(judge: Judge, reply: str, query: str, outcome: str | None) -> Score:
    if "response" in judge.reads and outcome not in SCORED_OUTCOMES:
        return judge.unscored(f"the reply was {outcome}")
    [score] = await asyncio.to_thread(judge.score, [reply], [query])
    return score


async def run_judge(judge: Judge, state: CascadeState) -> dict[str, Any]:
    announce(judge.name, "judging")
    score = await score_reply(judge, str(state["messages"][-1].text), query_of(state), state["outcome"])
    return {"scores": {**state["scores"], judge.name: score.as_dict()}}
