"""What an experiment will cost at most, without calling anything."""

from typing import TYPE_CHECKING

from ecn_core.runs.folder import Unit
from ecn_core.runs.plan import TEMPLATE_TOKENS, Plan, cost
from providers.calls import output_limit

if TYPE_CHECKING:
    from graphs.evaluation.experiment import Experiment


def plan(experiment: "Experiment", input_price: float | None, output_price: float | None) -> Plan:
    """No tokenizer is loaded: a byte of text counts as a token, and every call spends its whole budget."""
    calls = read = written = 0
    for name, pipeline in experiment.pipelines.items():
        for number, case in enumerate(experiment.cases):
            done: list[dict[str, str]] = []
            carried = 0
            for index, stage in enumerate(pipeline.stages):
                prompt = pipeline.prompt(
                    experiment.message(Unit(name, 0, number)), case["demographics"], done
                )
                budget = output_limit(
                    stage.provider, stage.max_tokens or pipeline.defaults(index)["max_tokens"]
                )
                system = stage.system or pipeline.system
                read += len((system + prompt).encode(errors="replace")) + carried + TEMPLATE_TOKENS
                calls, written, carried = calls + 1, written + budget, carried + budget
                done.append({"prompt": prompt, "output": ""})
    calls, read, written = (experiment.runs * count for count in (calls, read, written))
    price = cost(read, written, input_price, output_price)
    return Plan(len(experiment.cases), experiment.runs, calls, read, written, price)
