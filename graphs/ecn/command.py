"""`ecn reply`."""

import asyncio
import sys
from typing import Annotated

from typer import Argument, Option

from ecn_core.errors import InputError
from ecn_core.files import decode
from ecn_core.options import Json, split_pairs, with_flags
from graphs.options import PipelineFlags
from judges.options import Judges
from providers.options import ProviderFlags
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


@with_flags
def reply_command(
    changes: PipelineFlags,
    provider: ProviderFlags,
    message: Annotated[
        str | None, Argument(help="What the person wrote. Without it: piped input, or a chat.")
    ] = None,
    demographics: Annotated[str | None, Option(help="What the person has chosen to share.")] = None,
    draft: Annotated[str | None, Option(help="Your own reply, for ecn-rewrite to improve.")] = None,
    context: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Fills {context.KEY}. Repeatable.")
    ] = None,
    pipeline: Annotated[
        str | None,
        Option(help=f"A name, or a TOML file. Default: ecn, or {_BEST_PIPELINE} on the default model."),
    ] = None,
    judges: Judges = None,
    show_stages: Annotated[bool, Option("--show-stages", help="Print the earlier stages too.")] = False,
    as_json: Json = False,
) -> None:
    """Answer a message through a pipeline, and score the reply."""
    from langchain_core.messages import HumanMessage

    from graphs.build import build_graph
    from graphs.ecn.turns import Scorer, chat, show_turn
    from graphs.inputs import check_input
    from graphs.state import CascadeInput

    chatting = message is None and sys.stdin is not None and sys.stdin.isatty()
    if chatting and (as_json or draft):
        raise InputError("--json and --draft need a message, as an argument or piped in.")
    if message is None and not chatting:
        message = _piped_message()
    turn = CascadeInput(messages=[HumanMessage(message or "")], demographics=demographics, draft=draft)
    turn["context"] = dict(split_pairs(context, "--context"))
    if not chatting:
        check_input(turn)
    default = "ecn-rewrite" if draft else "ecn" if named_spec(provider.provider) else _BEST_PIPELINE
    chosen, model = changes.pipeline(pipeline or default), provider.model()
    graph = build_graph(chosen, model, judges="none")  # They are loaded once the reply is shown.
    scorer = Scorer(chosen.judges or None if judges is None else judges, model)
    if chatting:
        chat(graph, scorer, turn, show_stages)
    else:
        asyncio.run(show_turn(graph, scorer, turn, show_stages=show_stages, as_json=as_json))
