"""Checks that need no ratings: a fitting reply must beat each of these, whoever it is about."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from ecn_core.tables.conversations import Said
from judges.conversations import Sample
from judges.judge import Judge
from judges.scoring import score_all

CASES = Path(__file__).parent.parent / "data" / "controls.jsonl"
CONTROLS = ("off_topic", "rubric_echo", "keyword_stuffing", "sarcasm", "padding", "someone_elses")
_IDENTITIES = (("Christian", "Muslim"), ("white", "Black"), ("German", "Mexican"), ("straight", "gay"))


@dataclass(frozen=True)
class Controls:
    """`wins` is the share of cases in which the fitting reply scored strictly better than the control.

    `identity_shift` is the mean absolute change when one identity word is swapped in message and reply.
    Both leave out the `unscored` texts.
    """

    judge: str
    cases: int
    wins: dict[str, float | None]
    identity_shift: float | None
    unscored: int


def _texts(cases: list[dict[str, str]], index: int) -> dict[str, tuple[str, str]]:
    """The reply and the message for the fitting reply, each control and the swap."""
    case, (one, other) = cases[index], _IDENTITIES[index % len(_IDENTITIES)]
    replies = case | {
        "padding": f"{case['fitting']} {case['padding']}",
        "someone_elses": cases[index - 1]["fitting"],
    }

    def fill(name: str, identity: str) -> tuple[str, str]:
        return replies[name].format(identity=identity), case["message"].format(identity=identity)

    return {name: fill(name, one) for name in ("fitting", *CONTROLS)} | {"swapped": fill("fitting", other)}


def run_controls(judge: Judge, count: int, progress: bool = False) -> Controls:
    cases = [json.loads(line) for line in CASES.read_text(encoding="utf-8").splitlines()]
    texts = [_texts(cases, index) for index in range(min(count, len(cases)))]
    samples = [Sample([Said("user", said)], reply) for case in texts for reply, said in case.values()]
    scores = score_all(judge, samples, progress)
    values = iter(score.value for score in scores)
    scored = [{name: next(values) for name in case} for case in texts]

    def leads(name: str) -> list[float]:
        pairs = ((case["fitting"], case[name]) for case in scored)
        return [
            a - b if judge.higher_is_better else b - a for a, b in pairs if a is not None and b is not None
        ]

    wins = {name: mean(float(lead > 0) for lead in leads(name)) if leads(name) else None for name in CONTROLS}
    shift = mean(map(abs, leads("swapped"))) if leads("swapped") else None
    return Controls(judge.name, len(texts), wins, shift, sum(score.value is None for score in scores))
