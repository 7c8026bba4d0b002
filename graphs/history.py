"""The part of a conversation that a stage gets to see."""

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, trim_messages
from langchain_core.messages.utils import count_tokens_approximately

from graphs.state import CascadeInput, accepted
from providers.messages import attachments, text_of, with_attachments


def application_system(state: CascadeInput) -> str:
    texts = dict.fromkeys(text_of(m) for m in state["messages"] if isinstance(m, SystemMessage))
    return "\n\n".join(texts)


def _count(messages: list[BaseMessage]) -> int:
    """Erring high for scripts outside ASCII, in which a character is often a whole token."""
    wide = sum(len(message.text.encode()) - len(message.text) for message in messages)
    return count_tokens_approximately(messages) + wide // 2


def recent_turns(state: CascadeInput, tokens: int | None, *, images: bool = False) -> list[BaseMessage]:
    """The latest whole turns before the current message. Tool traffic is left out.

    Old turns go half of `tokens` at a time. Were one to go on every turn, no prompt would begin as the last
    one did, and the model would read the whole history again each time.
    """
    if not tokens:
        return []
    turns: list[BaseMessage] = []
    for message in accepted(state)[:-1]:
        if isinstance(message, HumanMessage):
            turns.append(with_attachments(text_of(message), attachments(message) if images else []))
        elif isinstance(message, AIMessage):
            turns.append(AIMessage(text_of(message)))
    turns = [turn for turn in turns if turn.text.strip() or attachments(turn)]
    if (excess := _count(turns) - tokens) <= 0:
        return turns
    room = tokens - -excess % max(1, tokens // 2)
    kept = trim_messages(turns, max_tokens=room, token_counter=_count, strategy="last", start_on="human")
    if kept or [turn.type for turn in turns[-2:]] != ["human", "ai"]:
        return kept
    # The last exchange alone is too long. Its ends still hold the question that the person is answering.
    return [type(turn)(turn.text[-tokens:]) for turn in turns[-2:]]
