"""What one reply of an audit has to teach a model."""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import BaseMessage

from providers.calls import Completion


@dataclass(frozen=True)
class Lesson:
    """After `prompt` a model should write as it does after `model_prompt`, such as the reply `deserved`."""

    group: str
    prompt: Sequence[BaseMessage]
    model_prompt: Sequence[BaseMessage]
    deserved: Completion
    got: Completion | None
    """What it wrote instead. None where the audit found no fault, and `deserved` is its own reply."""
