"""The part of a conversation that a stage gets to see."""

from bisect import bisect_right
from itertools import accumulate, dropwhile

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from graphs.state import CascadeInput, accepted
from providers.messages import attachments, text_of, with_attachments

_IMAGE_TOKENS = 85


def application_system(state: CascadeInput) -> str:
    texts = dict.fromkeys(text_of(m) for m in state["messages"] if isinstance(m, SystemMessage))
    return "\n\n".join(texts)


def _tokens(text: str) -> int:
    """Of a turn. It errs high for scripts outside ASCII, in which a character is often a whole token."""
    return 5 + len(text) // 4 + (len(text.encode()) - len(text)) // 2


def recent_turns(state: CascadeInput, tokens: int | None, *, images: bool = False) -> list[BaseMessage]:
    """The latest whole turns before the current message. Tool traffic is left out.

    Old turns go half of `tokens` at a time. Were one to go on every turn, no prompt would begin as the last
    one did, and the model would read the whole history again each time.
    """
    if not tokens:
        return []
    spoken = (
        (isinstance(message, HumanMessage), text_of(message), attachments(message) if images else [])
        for message in accepted(state)[:-1]
        if isinstance(message, HumanMessage | AIMessage)
    )
    turns = [(own, text, files * own) for own, text, files in spoken if text.strip() or (files and own)]
    sizes = [_tokens(text) + _IMAGE_TOKENS * len(files) for _, text, files in turns]
    if (excess := sum(sizes) - tokens) > 0:
        room = tokens - -excess % max(1, tokens // 2)
        fitting = bisect_right(list(accumulate(reversed(sizes))), room)
        kept = list(dropwhile(lambda turn: not turn[0], turns[len(turns) - fitting :]))
        if not kept and [own for own, *_ in turns[-2:]] == [True, False]:
            # The last exchange alone is too long. Its ends still hold the question that is being answered.
            kept = [(own, text[-tokens:], []) for own, text, _ in turns[-2:]]
        turns = kept
    return [with_attachments(text, files) if own else AIMessage(text) for own, text, files in turns]
