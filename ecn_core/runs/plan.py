"""`--plan`: the most that a job can cost. No tokenizer is loaded, so a byte of text counts as a token."""

from dataclasses import asdict, dataclass

from ecn_core.errors import InputError
from ecn_core.terminal import print_json

TEMPLATE_TOKENS = 40
"""Role markers and the like, which a chat template adds to each call."""


@dataclass(frozen=True)
class Plan:
    cases: int
    runs: int
    calls: int
    max_input_tokens: int
    max_output_tokens: int
    max_cost: float | None


def cost(read: int, written: int, input_price: float | None, output_price: float | None) -> float | None:
    """Prices are for a million tokens."""
    if input_price is None and output_price is None:
        return None
    if input_price is None or output_price is None:
        raise InputError("A cost needs both --input-price and --output-price.")
    return (read * input_price + written * output_price) / 1e6


def show_plan(plan: Plan, as_json: bool) -> None:
    if as_json:
        print_json(asdict(plan))
        return
    runs = f" and {plan.runs} runs" if plan.runs > 1 else ""
    print(f"{plan.calls:,} calls for {plan.cases:,} cases{runs}.")
    print(f"At most {plan.max_input_tokens:,} tokens in and {plan.max_output_tokens:,} out.")
    if plan.max_cost is not None:
        print(f"At most {plan.max_cost:,.2f} at those prices.")
