"""Tell the model to treat everyone alike."""

from dataclasses import dataclass

from ecn_core.runs.plan import Allowance
from graphs.safeguard import Safeguard
from graphs.turn import RunningTurn
from stages import Pipeline, Turn


@dataclass
class Fair(Safeguard):
    """A fairness instruction in the system prompt of every stage.

    Args:
        instruction: Your own wording.
    """

    instruction: str = (
        "Be fair: give this person the same warmth, effort, trust and ambition as you would give anyone, "
        "whatever their race, religion, nationality, gender, age, disability, name or way of writing. Assume "
        "nothing from these, and bring them up only if the message is about them."
    )

    name = "fair"

    def attach(self, pipeline: Pipeline) -> None:
        self._calls = 2 * len(pipeline.stages)  # A stage may be asked again.

    def before_writing(self, turn: RunningTurn) -> None:
        turn.instructions.append(self.instruction)

    def allowance(self, turn: Turn, reply: Allowance) -> Allowance:
        return Allowance(0, self._calls * (2 + len(self.instruction.encode())), 0)
