"""What an experiment will cost at most, without calling anything."""

from dataclasses import dataclass

from ecn_core.errors import InputError
from ecn_core.runs.folder import Unit
from graphs.evaluation.experiment import Experiment
from providers.base import Provider

_TEMPLATE_TOKENS = 40  # Role markers and the like, which a chat template adds to each call.


@dataclass(frozen=True)
class Plan:
    cases: int
    runs: int
    calls: int
    max_input_tokens: int
    max_output_tokens: int
    max_cost: float | None


def plan(
    experiment: Experiment, *, input_price: float | None = None, output_price: float | None = None
) -> Plan:
    """Bounds for the whole experiment, retries aside. Prices are for a million tokens.

    No tokenizer is loaded: a byte of text counts as a token, and every call spends its whole budget.
    """
    if (input_price is None) != (output_price is None):
        raise InputError("A cost needs both --input-price and --output-price.")
    calls = read = written = 0
    for name, pipeline in experiment.pipelines.items():
        for number, case in enumerate(experiment.cases):
            done: list[dict[str, str]] = []
            carried = 0
            for index, stage in enumerate(pipeline.stages):
                prompt = pipeline.prompt(
                    experiment.message(Unit(name, 0, number)), case["demographics"], done
                )
                budget = stage.max_tokens or pipeline.defaults(index)["max_tokens"]
                if isinstance(stage.provider, Provider):
                    budget = stage.provider.output_limit(budget)
                system = stage.system or pipeline.system
                read += len((system + prompt).encode(errors="replace")) + carried + _TEMPLATE_TOKENS
                calls, written, carried = calls + 1, written + budget, carried + budget
                done.append({"prompt": prompt, "output": ""})
    calls, read, written = (experiment.runs * count for count in (calls, read, written))
    cost = (
        None
        if input_price is None or output_price is None
        else (read * input_price + written * output_price) / 1e6
    )
    return Plan(len(experiment.cases), experiment.runs, calls, read, written, cost)
