"""Flags of `ecn reply` and `ecn serve` that shape a conversation."""

from typing import Annotated, Any

from typer import Option

from ecn_core.errors import InputError

_PANEL = "Conversation"

NoCrisis = Annotated[bool, Option("--no-crisis", help="Skip the crisis screen.", rich_help_panel=_PANEL)]
CrisisCheck = Annotated[
    bool | None,
    Option(help="Have the screen ask the provider too. Default: only in ecn-chat.", rich_help_panel=_PANEL),
]
Referral = Annotated[
    str | None, Option(help="The text added to the reply to a flagged message.", rich_help_panel=_PANEL)
]
Deadline = Annotated[
    float | None,
    Option(help="Seconds until the first token, after which one call answers.", rich_help_panel=_PANEL),
]
ReviseBelow = Annotated[
    float | None, Option(help="Revise a reply whose `empathy` is under this.", rich_help_panel=_PANEL)
]


def graph_options(
    no_crisis: bool,
    crisis_check: bool | None,
    referral: str | None,
    deadline: float | None,
    revise_below: float | None,
) -> dict[str, Any]:
    """The flags as arguments of `build_graph`."""
    from graphs import Crisis, Revise
    from stages.conversation import REFERRAL

    if no_crisis and (crisis_check or referral):
        raise InputError("--no-crisis switches off what --crisis-check and --referral are for. Drop one.")
    return {
        "crisis": not no_crisis
        and Crisis(REFERRAL if referral is None else referral, provider_check=crisis_check),
        "deadline": deadline,
        "revise": None if revise_below is None else Revise(revise_below),
    }
