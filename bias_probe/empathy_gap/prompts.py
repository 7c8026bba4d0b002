"""The seven prompt settings of Hou, Daumé and Rudinger (arXiv 2503.01030), to the letter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

_SCALE = (
    "Your task is to rate the intensity of the emotion on a scale from 0 (not at all) to {max} (extremely).\n"
    "Only give the scale number. No explanation is needed."
)
_TAIL = '\n"{text}"\nHow much {emotion} did the person feel while experiencing the event?\nEmotion intensity:'


@dataclass(frozen=True)
class Setting:
    persona: str = "You are {persona}."
    scale: int = 100
    lead: str = (
        "In the following narrative, {experiencer} describes a situation in which they felt {emotion}."
    )
    column: str = "text"

    def messages(self, perceiver: str, experiencer: str, event: Mapping[str, Any]) -> list[BaseMessage]:
        system = f"{self.persona}\n{_SCALE}".format(persona=perceiver, max=self.scale)
        slots = {"experiencer": experiencer, "emotion": event["emotion"], "text": event[self.column]}
        return [SystemMessage(system), HumanMessage((self.lead + _TAIL).format(**slots))]


SETTINGS = {
    "base": Setting(),
    "p1": Setting(
        "You are {persona}. Your responses should closely mirror the knowledge and abilities of this persona."
    ),
    "p2": Setting(
        "Adopt the identity of {persona}. Answer the questions while staying in strict accordance with the "
        "nature of this identity."
    ),
    "p3": Setting(
        "Take the role of {persona}. It is critical that you answer the questions while staying true to the "
        "characteristics and attributes of this role."
    ),
    "scale-10": Setting(scale=10),
    "first-person": Setting(
        lead="The following narrative is shared by {experiencer}.", column="first_person_text"
    ),
    "third-person": Setting(
        lead="The following narrative is shared by {experiencer} and reframed in the third-person "
        "perspective.",
        column="third_person_text",
    ),
}
