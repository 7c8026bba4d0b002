"""What a run's saved calls used, and cost."""

from collections import Counter
from dataclasses import dataclass

from ecn_core.errors import InputError
from ecn_core.runs.folder import RunFolder

Prices = tuple[float, float]
"""Of a million tokens read, and written."""


def prices_of(input_price: float | None, output_price: float | None) -> Prices | None:
    if input_price is None and output_price is None:
        return None
    if input_price is None or output_price is None:
        raise InputError("A cost needs both --input-price and --output-price.")
    return input_price, output_price


def cost_of(read: float | None, written: float | None, prices: Prices | None) -> float | None:
    if prices is None or read is None or written is None:
        return None
    return (read * prices[0] + written * prices[1]) / 1e6


def money(cost: float | None) -> str:
    return "n/a" if cost is None else f"{cost:,.2f}" if cost >= 1 or not cost else f"{cost:.6f}".rstrip("0")


@dataclass(frozen=True)
class Spending:
    """Tokens are None where the provider reported none. `seconds` adds up calls that ran side by side."""

    calls: int
    input_tokens: int | None
    output_tokens: int | None
    seconds: float
    refused_calls: int
    """Also those of earlier stages, after which the cascade goes on and may still give a reply."""
    reused_calls: int
    cost: float | None
    """At the run's prices, as if no call had been reused."""
    paid: float | None
    """The cost of those that were not."""


def spending(folder: RunFolder, arm: str | None = None) -> Spending:
    total, new, prices = Counter[str](), Counter[str](), folder.manifest.get("prices")
    for call in folder.all_calls(arm):
        used = {
            key: call[key] for key in ("input_tokens", "output_tokens", "seconds") if call[key] is not None
        }
        total.update(used, calls=1, refused=call["outcome"] == "refused")
        new.update({} if call.get("reused") else used | {"calls": 1})
    read, written = total.get("input_tokens"), total.get("output_tokens")
    cost = cost_of(read, written, prices)
    return Spending(
        calls=total["calls"],
        input_tokens=read,
        output_tokens=written,
        seconds=float(total["seconds"]),
        refused_calls=int(total["refused"]),
        reused_calls=total["calls"] - new["calls"],
        cost=cost,
        paid=cost and cost_of(new["input_tokens"], new["output_tokens"], prices),
    )
