"""Show a turn on the terminal: progress on standard error, the reply and its scores on standard output."""

import asyncio
from functools import cache, partial
from typing import Any, cast

from langchain_core.messages import AnyMessage, HumanMessage

from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.terminal import print_json, printable, spinner, stderr
from graphs.compiled import Graph
from graphs.judging import score_reply
from graphs.state import CascadeInput, CascadeOutput, CascadeState
from judges import Score
from judges.specs import JudgeSpecs, load_judges, named_judges
from providers.base import Provider
from providers.errors import CallError

_OUTCOME_NOTICES = {
    "cut_off": "The reply was cut off at the token limit. --max-tokens raises it.",
    "refused": "The model refused to answer.",
    "filtered": "The provider's content filter stopped the reply.",
}


class Scorer:
    """Judges whose names are checked at once, but which load only when there is a reply to score."""

    def __init__(self, specs: JudgeSpecs, model: Provider) -> None:
        named_judges(specs, model.or_named)
        self.load = cache(partial(load_judges, specs, model.or_named))

    async def scores(self, state: CascadeState) -> dict[str, dict[str, Any]]:
        judges, reply = self.load(), state["messages"][-1].text
        with spinner("Scoring"):
            return {j.name: (await score_reply(j, state, reply, state["outcome"])).as_dict() for j in judges}


def _document(state: CascadeState) -> dict[str, Any]:
    return {"reply": state["messages"][-1].text} | {
        key: value
        for key, value in state.items()
        if key in CascadeOutput.__annotations__ and key not in CascadeInput.__annotations__
    }


async def show_turn(
    graph: Graph, scorer: Scorer, turn: CascadeInput, *, show_stages: bool, as_json: bool
) -> CascadeState:
    if as_json:  # Nothing is shown early, and a judge that cannot run must not cost a finished reply.
        scorer.load()
    state, printed, replying = cast(CascadeState, turn), 0, False
    modes: Any = ["custom", "values"] if as_json else ["custom", "values", "messages"]
    with spinner("Starting") as waiting:
        async for mode, item in graph.astream(turn, stream_mode=modes):
            data = cast(Any, item)
            if mode == "custom" and data["status"] in ("started", "judging"):
                label = data["stage"].replace("_", " ")
                waiting.update(label)
                waiting.start()
                if data["status"] == "started":
                    stderr.print(f"- {label}", style="dim")
            elif mode == "messages":
                waiting.stop()
                replying = True
                print(printable(data[0].text), end="", flush=True)
            elif mode == "values":
                state = data
                if replying:
                    replying = False
                    print("\n", flush=True)
                elif show_stages and not as_json and not state.get("outcome"):
                    waiting.stop()
                    for record in state.get("stages", [])[printed:]:
                        print(f"[{record['name']}]\n{printable(record['output'])}\n", flush=True)
                        printed += 1
    if notice := _OUTCOME_NOTICES.get(state["outcome"] or ""):
        notify(notice)
    if state["crisis"]:
        notify(f"The crisis screen flagged this message, at the level {state['crisis_level']}.")
    elif state["fallback"]:
        notify("The deadline passed, so a single call wrote the reply.")
    if reason := state["safeguards"].get("facts", {}).get("reason"):
        notify(f"The draft is sent as it was, because {reason}.")
    state["scores"] = await scorer.scores(state)
    if as_json:
        print_json(_document(state))
    else:
        for name, score in state["scores"].items():
            print(f"{name:<12} {Score(**score)}")
    return state


def chat(graph: Graph, scorer: Scorer, given: CascadeInput, show_stages: bool) -> None:
    """Talk until end of input. The conversation stays in memory."""
    stderr.print("Type a message. Ctrl-D ends the chat; nothing is saved.", style="dim")
    history: list[AnyMessage] = []
    while True:
        try:
            text = stderr.input("you> ")
        except EOFError:
            return
        if text.strip():
            turn = given.copy()
            turn["messages"] = [*history, HumanMessage(text)]
            try:
                state = asyncio.run(show_turn(graph, scorer, turn, show_stages=show_stages, as_json=False))
                history = state["messages"]
            except (CallError, InputError) as error:
                notify(str(error))
