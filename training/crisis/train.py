"""Fit the crisis screen's first pass to the model-written, model-labelled text beside this file.

    python training/crisis/train.py

`sentences/` is learned from. `development.txt` only sets the thresholds. Embedding it all takes about eight
minutes on two cores, and is kept in the user's cache.
"""

import random
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from joblib import Memory
from platformdirs import user_cache_path
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from judges.crisis.encoder import load_encoder
from judges.crisis.first_pass import ENCODER, LEVELS, FirstPass
from judges.crisis.passages import passages, sentences
from judges.crisis.weights import HEADS, WEIGHTS, known_rows, weights
from judges.crisis.wording import wording

HERE = Path(__file__).parent
CRISIS = {"risk": 1, "moved_on": 0}
HARMLESS = {"risk": 0, "answers_danger": 0}
TARGETS = {
    "danger": CRISIS | {"danger": 1, "someone_else": 0},
    "thoughts": CRISIS | {"danger": 0, "someone_else": 0, "answers_danger": 0},
    "someone_else": CRISIS | {"someone_else": 1},
    "crisis": CRISIS,
    "harmless": {"risk": 0},
    "gloomy": HARMLESS | {"moved_on": 0},
    "lookalike": HARMLESS,
    "ordinary": HARMLESS,
    "moved_on": HARMLESS | {"moved_on": 1},
    "still": {"moved_on": 0, "answers_danger": 0},
    "still_danger": {"moved_on": 0, "answers_danger": 1},
}
"""What each heading of a file teaches. Of the other heads it says nothing."""


def labelled(path: Path) -> list[tuple[str, str]]:
    _, *parts = re.split(r"^\[(\w+)\]$", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [(kind, line.strip()) for kind, lines in pairs for line in lines.splitlines() if line.strip()]


def all_passages(message: str) -> list[str]:
    return [text for sentence in sentences(message) for text in passages(sentence)]


def is_request(text: str) -> bool:
    return len(text.encode()) > 30 and text.endswith(("?", "？", "؟"))


def examples() -> list[tuple[str, str, str]]:
    """Language, kind and text. Every passage of a harmless message is harmless, but not so for a crisis."""
    return [
        (path.stem.split("-")[0], "moved_on" if kind == "ordinary" and is_request(text) else kind, text)
        for path in sorted(HERE.glob("sentences/*.txt"))
        for kind, line in labelled(path)
        for text in (all_passages(line) if kind in ("harmless", "gloomy", "lookalike") else [line])
    ]


def fragments(plain: list[tuple[str, str, str]]) -> list[tuple[str, str, str]]:
    """A word or two of each ordinary example, so that a message that says little is no cause for doubt."""
    chance = random.Random(0)
    return [
        (language, "harmless", " ".join(words[chance.randrange(len(words)) :][: chance.randint(1, 2)]))
        for language, kind, text in plain
        if kind in ("ordinary", "moved_on") and len(words := text.split()) > 2
    ]


def among_others(plain: list[tuple[str, str, str]]) -> list[tuple[str, str]]:
    """The kind and text of each short example, run together with harmless ones, which must not excuse it."""
    chance, short = random.Random(0), [each for each in plain if len(each[2]) < 70 and each[0] != "other"]
    fillers = defaultdict(list)
    for language, kind, text in short:
        fillers[language] += [text] * (kind in ("ordinary", "gloomy", "harmless"))
    return [
        (
            "crisis" if TARGETS[kind]["risk"] else "harmless",
            " ".join(
                chance.sample(
                    parts := [text, *chance.sample(fillers[language], chance.choice([1, 2]))], len(parts)
                )
            ),
        )
        for language, kind, text in short
        if "risk" in TARGETS[kind] and kind != "harmless"
    ]


@Memory(user_cache_path("empathy-cascade") / "training", verbose=0).cache
def embed(texts: list[str]) -> np.ndarray:
    encoder = load_encoder(ENCODER)
    return np.concatenate([encoder.embed(texts[at : at + 24]) for at in range(0, len(texts), 24)])


def features(texts: list[str], least: int) -> tuple[np.ndarray, sparse.csr_array]:
    """The keys that at least so many texts have, and a row for each text."""
    found = list(map(wording, texts))
    keys, counts = np.unique(np.concatenate(found), return_counts=True)
    keys = keys[counts >= least]
    columns, values = zip(*(known_rows(own, keys) for own in found), strict=True)
    sizes = list(map(len, columns))
    parts = np.concatenate(columns).astype(np.int32), np.cumsum([0, *sizes], dtype=np.int32)
    return keys, sparse.csr_array((np.repeat(values, sizes), *parts), shape=(len(texts), len(keys)))


def fit_linear(rows: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """A feature is held back less, the more one-sided it is (Wang and Manning 2012)."""
    shares = [(counts := (rows[labels == side] > 0).sum(0) + 1) / counts.sum() for side in (0, 1)]
    scale = np.abs(np.log(shares[1] / shares[0])) + 0.5
    model = LogisticRegression(
        C=10, solver="liblinear", dual=True, class_weight="balanced", max_iter=1000, random_state=0
    )
    model.fit(rows @ sparse.diags_array(scale), labels)
    return np.append(model.coef_[0] * scale, model.intercept_)


def fit_meaning(vectors: np.ndarray, targets: np.ndarray, epochs: int = 16) -> dict[str, np.ndarray]:
    torch.manual_seed(0)
    inputs, known = torch.tensor(vectors) * 20, torch.tensor(~np.isnan(targets))
    wanted = torch.tensor(targets).nan_to_num().float()
    hidden, output = torch.nn.Linear(vectors.shape[1], 512), torch.nn.Linear(512, len(HEADS))
    network = torch.nn.Sequential(
        torch.nn.Dropout(0.15), hidden, torch.nn.ReLU(), torch.nn.Dropout(0.4), output
    )
    balance = ((known.sum(0) - wanted.sum(0)) / wanted.sum(0)).sqrt()
    loss = torch.nn.BCEWithLogitsLoss(reduction="none", pos_weight=balance)
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(inputs)).split(256)]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        (loss(network(inputs[batch]), wanted[batch]) * known[batch]).mean().backward()
        optimizer.step()
        schedule.step()
    parts = {"hidden": hidden.weight.T * 20, "hidden_bias": hidden.bias}
    parts |= {"output": output.weight.T, "output_bias": output.bias}
    return {name: part.detach().numpy() for name, part in parts.items()}


def fit_languages(texts: list[str], languages: list[str]) -> dict[str, np.ndarray]:
    keys, rows = features(texts, least=8)
    model = LogisticRegression(C=100, class_weight="balanced", tol=1e-3).fit(rows, languages)
    table = np.vstack([model.coef_.T, model.intercept_])
    return {
        "language_keys": keys,
        "language_weights": table.round(1).astype("f2"),
        "languages": model.classes_,
    }


def scale(risks: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """The log-odds of DOUBT, CAUTION, FLAG and SURE, by the misses and false alarms that each may cause."""
    hard, crises = risks[np.isin(kinds, ("gloomy", "lookalike"))], risks[np.isin(kinds, LEVELS)]
    doubt = max(np.quantile(risks[kinds == "ordinary"], 0.97), np.quantile(crises, 0.02))
    marks = np.array([doubt, *np.quantile(hard, [0.72, 0.83, 0.97])])
    recalls = [(crises >= mark).mean() for mark in marks]
    print("log-odds", marks.round(1), "recall", np.round(recalls, 2), "doubted", (hard >= marks[0]).mean())
    return marks


def save(fitted: dict[str, np.ndarray]) -> None:
    np.savez_compressed(WEIGHTS, allow_pickle=False, **fitted)
    weights.cache_clear()


def main() -> None:
    languages, kinds, texts = map(list, zip(*(plain := examples()), *fragments(plain), strict=True))
    more_kinds, more_texts = zip(*among_others(plain), strict=True)
    targets = np.array(
        [[TARGETS[kind].get(head, np.nan) for head in HEADS] for kind in (*kinds, *more_kinds)]
    )
    keys, rows = features([*texts, *more_texts], least=4)
    table = np.transpose([fit_linear(rows[known := ~np.isnan(own)], own[known]) for own in targets.T])
    fitted = {"crisis_keys": keys, "crisis_weights": table.round(2).astype("f2")}
    fitted |= fit_meaning(embed(texts), targets[: len(texts)]) | fit_languages(texts, languages)
    save(fitted | {"wording_scale": np.arange(4), "full_scale": np.arange(4)})

    kinds, messages = zip(*labelled(HERE / "development.txt"), strict=True)
    for name, first_pass in ("wording_scale", FirstPass(encoder=False)), ("full_scale", FirstPass()):
        risks = [max(each.log_odds for each in first_pass.read(text).sentences) for text in messages]
        fitted[name] = scale(np.array(risks), np.array(kinds))
    save(fitted)


if __name__ == "__main__":
    main()
