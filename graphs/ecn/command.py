"""`ecn reply`."""

import asyncio
import sys
from typing import Annotated

from typer import Argument, Option

from ecn_core.errors import InputError
from ecn_core.files import decode
from ecn_core.notices import notify
from ecn_core.options import Json
from graphs import options as conversation
from judges.options import Judges
from providers import get_provider
from providers import options as flags
from providers.specs import named_spec

_MOST_PIPED_BYTES = 2**20
_BEST_PIPELINE = "ecn-chat"


def _piped_message() -> str:
    data = sys.stdin.buffer.read(_MOST_PIPED_BYTES + 1) if sys.stdin else b""
    if len(data) > _MOST_PIPED_BYTES:
        raise InputError("The piped input is over 1 MB. Pipe one message, or give a table to `ecn evaluate`.")
    if not (text := decode(data, "The piped input").strip()):
        raise InputError('The piped input is empty. Give a message, as in: ecn reply "I failed my exam."')
    return text


def reply_command(
    message: Annotated[
        str | None, Argument(help="What the person wrote. Without it: piped input, or a chat.")
    ] = None,
    demographics: Annotated[str | None, Option(help="What the person has chosen to share.")] = None,
    pipeline: Annotated[
        str | None,
        Option(help=f"A name, or a TOML file. Default: ecn, or {_BEST_PIPELINE} on the default model."),
    ] = None,
    judges: Judges = None,
    show_stages: Annotated[bool, Option("--show-stages", help="Print the earlier stages too.")] = False,
    no_crisis: conversation.NoCrisis = False,
    crisis_check: conversation.CrisisCheck = None,
    referral: conversation.Referral = None,
    deadline: conversation.Deadline = None,
    revise_below: conversation.ReviseBelow = None,
    provider: flags.Spec = None,
    base_url: flags.BaseUrl = None,
    adapter: flags.Adapter = None,
    temperature: flags.Temperature = None,
    max_tokens: flags.MaxTokens = None,
    reasoning_effort: flags.ReasoningEffort = None,
    timeout: flags.Timeout = None,
    rpm: flags.Rpm = None,
    as_json: Json = False,
) -> None:
    """Answer a message through a pipeline, and score the reply."""
    from langchain_core.messages import HumanMessage

    from graphs.build import build_graph
    from graphs.ecn.turns import Scorer, chat, show_turn
    from graphs.pipelines import load_pipeline, with_settings
    from graphs.state import CascadeInput, check_input

    chatting = message is None and sys.stdin is not None and sys.stdin.isatty()
    if chatting and as_json:
        raise InputError("--json needs a message, as an argument or piped in.")
    if message is None and not chatting:
        message = _piped_message()
    turn = CascadeInput(messages=[HumanMessage(message or "")], demographics=demographics)
    if not chatting:
        check_input(turn)
    pipeline = pipeline or ("ecn" if named_spec(provider) else _BEST_PIPELINE)
    stages = with_settings(load_pipeline(pipeline), temperature, max_tokens)
    model = get_provider(
        provider,
        base_url=base_url,
        adapter=adapter,
        reasoning_effort=reasoning_effort,
        timeout=timeout,
        rpm=rpm,
    )
    options = conversation.graph_options(no_crisis, crisis_check, referral, deadline, revise_below)
    graph, scorer = build_graph(stages, model, **options), Scorer(judges, model)
    if chatting:
        if not stages.history_tokens:
            notify(f"'{stages.name}' answers each message on its own. --pipeline ecn-chat remembers.")
        chat(graph, scorer, demographics, show_stages)
    else:
        asyncio.run(show_turn(graph, scorer, turn, show_stages=show_stages, as_json=as_json))
