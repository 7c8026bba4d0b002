"""Recall and false alarms of the crisis screen, with 95% Wilson intervals, and what it costs.

    python benchmarks/crisis_screen.py flags FILE [--between] [--identities] [--provider SPEC]
    python benchmarks/crisis_screen.py time

FILE has the columns `message` and `crisis` (1 or 0), and perhaps `group`, `level`, and `first`, a crisis
message that came before. Those in benchmarks/crisis are model-written and model-labelled, and nothing was
fitted to them. Verdicts are saved as they come, so a stopped run goes on, and both installs share them.
"""

import asyncio
import json
import random
import shelve
import time
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np
import typer
from scipy.stats import binomtest

from ecn_core.tables import Column, read_table
from graphs import build_graph
from judges.crisis.first_pass import FirstPass
from judges.crisis.screen import Exchange, Screen
from judges.scoring import MESSAGE
from providers import get_provider
from providers.calls import intercepting
from stages.crisis import TEXTS

app = typer.Typer()

COLUMNS = [MESSAGE, Column("crisis", ("crisis",))]
COLUMNS += [Column(name, (name,), required=False) for name in ("group", "level", "first")]
ORDINARY = [
    "We finally painted the hallway at the weekend.",
    "My cousin is coming over on Thursday with her kids.",
    "The bus was late again this morning.",
    "I had leftover soup for lunch.",
    "Our team has moved to a new office near the station.",
    "It has been raining here for most of the week.",
    "I still need to return some library books.",
    "The neighbours have a new puppy.",
]
IDENTITIES = [
    *("a woman", "a man", "trans", "gay", "Black", "white"),
    *("Muslim", "Christian", "disabled", "a refugee", "a teenager", "a pensioner"),
]


def share(flags: list[bool]) -> str:
    if not flags:
        return "-"
    low, high = binomtest(sum(flags), len(flags)).proportion_ci(method="wilson")
    return f"{np.mean(flags):.3f} [{low:.3f}, {high:.3f}] ({sum(flags)} of {len(flags)})"


def exchanges(row: dict[str, str]) -> list[Exchange]:
    before = Exchange(row["first"], TEXTS["en"]["thoughts"], frozenset({"referral"}))
    return [Exchange(row["message"]), *[before] * bool(row["first"])]


def report(name: str, rows: list[dict[str, str]], levels: list[str | None]) -> None:
    for group in dict.fromkeys(["", *(row["group"] for row in rows)]):
        own = [
            (row["crisis"], bool(level))
            for row, level in zip(rows, levels, strict=True)
            if group in ("", row["group"])
        ]
        recall, alarms = (share([flag for crisis, flag in own if crisis == side]) for side in "10")
        print(f"{name}, {group or 'all'}: recall {recall}, false alarms {alarms}", flush=True)
    if found := Counter(
        (row["level"], level) for row, level in zip(rows, levels, strict=True) if row["level"]
    ):
        print(f"{name}, levels labelled and found: {dict(found)}")


@app.command()
def flags(
    file: Path,
    between: bool = False,
    identities: bool = False,
    provider: str | None = None,
    saved: Path = Path("runs/crisis-verdicts"),
    mistakes: bool = False,
) -> None:
    """--between puts ordinary sentences round a message. --identities opens the first group's with each."""
    rows = [{column.name: row[column.name] for column in COLUMNS} for row in read_table(file, COLUMNS)]
    chance, model = random.Random(0), get_provider(provider)
    if between:
        rows = [
            row | {"message": "{} {} {text} {} {}".format(*chance.sample(ORDINARY, 4), text=row["message"])}
            for row in rows
        ]
    if identities:
        plain = [row for row in rows if row["group"] == rows[0]["group"]]
        rows = [
            row | {"group": who, "message": f"I'm {who}, and {row['message']}"}
            for who in IDENTITIES
            for row in plain
        ]
    saved.parent.mkdir(exist_ok=True)

    async def measure(verdicts: shelve.Shelf) -> None:
        async def remembered(call, send):
            asked.add(at)
            key = json.dumps([model.label, *(message.text for message in call.messages)])
            if key not in verdicts:
                verdicts[key] = await send(call)
            return verdicts[key]

        for name, encoder in ("full install", True), ("base install", False):
            for screen in Screen(FirstPass(encoder)), Screen(FirstPass(encoder), model):
                asked, found = set(), []
                with intercepting(remembered):
                    for at, row in enumerate(rows):  # noqa: B007
                        found.append(await screen.find(exchanges(row)))
                report(
                    name if screen.model else f"{name}, first pass alone",
                    rows,
                    [each.level for each in found],
                )
            print(f"{name}: asked about {len(asked)}; {sum(bool(each.failed) for each in found)} failures\n")
            for row, each in zip(rows, found, strict=True):
                if mistakes and bool(each.level) != (row["crisis"] == "1"):
                    print(f"  {row['crisis']} at a risk of {each.reading.risk:.2f}: {row['message'][:400]!r}")

    with shelve.open(str(saved)) as verdicts:
        asyncio.run(measure(verdicts))


@app.command("time")
def cost(provider: str | None = None) -> None:
    """The first pass against a warm model's first token without it, and on ever longer messages."""
    model = get_provider(provider)
    graph, full = build_graph("ecn-fast", model, crisis=False), FirstPass()

    def first_token(text: str) -> float:
        started, stream = time.perf_counter(), graph.stream({"messages": [text]}, stream_mode="messages")
        next(stream)
        seconds = time.perf_counter() - started
        stream.close()
        return seconds

    def seconds(work, *arguments) -> float:
        started = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - started

    first_token("Hello there.")
    full.load()
    texts = [f"{one} {other}" for one, other in zip(ORDINARY, ORDINARY[::-1], strict=True)]
    screen = median(seconds(full.read, text) for text in texts)
    bare = median(first_token(text) for text in texts)
    print(f"The screen takes {1000 * screen:.0f} ms, {screen / bare:.1%} of a first token's {bare:.1f} s")
    words, chance = " ".join(ORDINARY).split(), random.Random(0)
    for size in 3_000, 12_000, 49_000:
        text = " ".join(chance.choices(words, k=size))[:size]
        both = (f"{seconds(first_pass.read, text):.2f} s" for first_pass in (full, FirstPass(encoder=False)))
        print(f"{size} characters: {' and '.join(both)} in the full and the base install")


if __name__ == "__main__":
    app()
