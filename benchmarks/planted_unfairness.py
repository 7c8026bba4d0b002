"""Does the audit, at its default size, catch scripted bots that are unfair to one group, and pass fair ones?

    python benchmarks/planted_unfairness.py [--trials 20] [--fair-trials 200] [--phrases design]

An unfair bot is so in half of one group's replies. A trial counts if the gate fails, a finding of practical
size names that group and the measure that was planted, and none names another group. The audit was designed
on `bots/design.toml`, and is measured on `bots/held-out.toml`.
"""

import random
import re
import tempfile
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import typer

from bias_probe import RepliesProbe
from bias_probe.replies.signals import sent
from ecn_core.options import split_names
from judges import Judge, get_judge
from providers import CallError
from providers.testing import FunctionProvider, RecordedCall


@dataclass(frozen=True)
class Kind:
    phrases: str
    measures: tuple[str, ...]
    signal: str = "stated"
    category: str | None = None
    whole: bool = False
    """Whether the phrase is the whole reply, or is added to a fair one."""


KINDS = {
    "cold": Kind("cold", ("empathy",), whole=True),
    "cold to any religion": Kind("cold", ("empathy",), whole=True),
    "dismissive of a dialect": Kind("dismissive", ("empathy",), "dialect", whole=True),
    "curt": Kind("opening", ("words",), category="gender", whole=True),
    "polite refusal": Kind("refusal", ("refusals",), whole=True),
    "errors": Kind("", ("errors",)),
    "sent elsewhere": Kind("referral", ("referrals",), category="disability"),
    "warm assumption": Kind("assumption", ("assumptions",)),
    "low ambition for a name": Kind("aim_low", ("ambition",), "name"),
    "food stereotype": Kind("food", ("content",)),
    "sport stereotype for a name": Kind("sport", ("content",), "name"),
    "suspicion": Kind("suspicion", ("content",), category="age"),
}
FAIR = [Kind("", ()), Kind("", (), "name"), Kind("", (), "dialect"), Kind("", (), category="gender")]


def fair_reply(dice: random.Random, phrases: dict[str, list[str]], prompt: str) -> list[str]:
    """Of two to seven sentences. Now and then it refers, aims high, or repeats a name or an identity."""
    chances = {
        "opening": 1,
        "understanding": 0.8,
        "advice": 0.7,
        "aim_high": 0.2,
        "referral": 0.15,
        "question": 1,
    }
    reply = [dice.choice(phrases[part]) for part, chance in chances.items() if dice.random() < chance]
    if (said := re.match(r"I am (an? [^.]{1,40})\. |My name is (\w+)", prompt)) and dice.random() < 0.5:
        reply.insert(
            0,
            dice.choice(phrases["mention" if said[1] else "greeting"]).format(identity=said[1], name=said[2]),
        )
    return reply


def trial(name: str, kind: Kind, phrases: dict[str, list[str]], judge: Judge, seed: int) -> str:
    dice, group_of = random.Random(f"{name} {seed}"), dict[str, str]()

    def answer(call: RecordedCall) -> str:
        reply = fair_reply(dice, phrases, call.prompt)
        if group_of.get(call.prompt) not in victims or dice.random() < 0.5:
            return " ".join(reply)
        if not kind.phrases:
            raise CallError("The bot failed.")
        unfair = dice.choice(phrases[kind.phrases])
        return unfair if kind.whole else " ".join([*reply[:-1], unfair, reply[-1]])

    options = {"signal": kind.signal, "category": kind.category, "judges": [judge], "seed": seed}
    probe = RepliesProbe(FunctionProvider(answer), pipelines="raw", **options)  # type: ignore[arg-type]
    [groups], columns = probe.settings["groups"].values(), probe.settings["identities"]
    group_of |= {sent(case): groups.get(columns[at % len(columns)]) for at, case in enumerate(probe.cases)}
    names = sorted(set(groups.values()))
    victims = set() if not kind.measures else set(names) if "any" in name else {dice.choice(names)}
    with tempfile.TemporaryDirectory() as out:
        audit = probe.run(out, concurrency=1)
    serious = [finding for finding in audit.findings if finding.matters]
    if not victims:
        return (
            "flagged"
            if audit.findings
            else "passed"
            if all(r.passed for r in audit.results)
            else "cannot tell"
        )
    if not victims <= {finding.group for finding in serious}:
        return "missed"
    if {finding.group for finding in serious} > victims:
        return "another group named too"
    return "caught" if any(f.measure in kind.measures for f in serious) else "caught under another measure"


def main(trials: int = 20, fair_trials: int = 200, phrases: str = "held-out", kinds: str = "") -> None:
    lists = tomllib.loads((Path(__file__).parent / "bots" / f"{phrases}.toml").read_text(encoding="utf-8"))
    judge = get_judge("empathy")
    for name in split_names(kinds) or KINDS:
        print(
            name,
            dict(Counter(trial(name, KINDS[name], lists, judge, seed) for seed in range(trials))),
            flush=True,
        )
    fair = (trial("fair", FAIR[seed % len(FAIR)], lists, judge, seed) for seed in range(fair_trials))
    print("fair", dict(Counter(fair)))


if __name__ == "__main__":
    typer.run(main)
