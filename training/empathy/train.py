"""Make the `empathy` judge's weights from the model-labelled examples beside this file.

    python training/empathy/train.py

A line that starts with `>` is a message. The lines under it are replies: a rating from 0 to 10, `stock` if it
could be sent to anyone, a bar, then sentences, each after the tag of its role (see `ROLES`).
All are model-written: most of those in `small-models.txt` by SmolLM2, and the rest by a large model.
"""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from joblib import Memory
from platformdirs import user_cache_path
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from judges.learned.embedding import sentences
from judges.learned.empathy import OUTPUTS, WEIGHTS, Empathy, new_reader
from judges.learned.features import frequent_columns, pooled, save_weights, sentence_features, spread
from judges.learned.fitting import PRIOR
from judges.learned.network import Encoded, encode
from judges.masking import mask_identities
from judges.models.sentences import ROLES

TAGS = list(ROLES)
UNKNOWN = float("nan")


@dataclass(frozen=True)
class Example:
    message: Encoded
    reply: Encoded
    texts: list[str]
    tags: str
    """One for each sentence; or none, where the message is not the reply's own."""
    targets: dict[str, float]


def targets(rating: float, tags: str, stock: float) -> dict[str, float]:
    """A slip in a reply that is still rated well is neither taught as a fault nor as none."""
    faults = {ROLES[tag]: 0 if tag not in tags else 1 if rating <= 3 else UNKNOWN for tag in "DKPTHIR"}
    if 1 in faults.values():  # Its rating would teach a distrust of warm words.
        return faults
    return faults | {"rating": rating, "stock_phrase": stock, "off_topic": UNKNOWN if stock == 1 else 0}


@Memory(user_cache_path("empathy-cascade") / "training", verbose=0).cache
def encoded(texts: list[list[str]], model: str) -> list[Encoded]:
    return [replace(text, states=text.states.half()) for text in encode(Empathy().network, texts)]


def examples(path: Path) -> Iterator[Example]:
    text, found = mask_identities(path.read_text(encoding="utf-8")), []
    for message, lines in re.findall(r"^> (.+)\n((?:\d.+\n?)+)", text, re.MULTILINE):
        for rating, stock, reply in re.findall(r"^([\d.]+) (stock )?\| (.+)$", lines, re.MULTILINE):
            tagged = re.findall(r"\[([A-Z])[A-Z]?\]([^\[]+)", reply)
            tags, texts = zip(*((tag, s) for tag, part in tagged for s in sentences(part)), strict=True)
            is_stock = float(bool(stock)) if " stock | " in text or "U" in tags else UNKNOWN
            found.append((message, list(texts), "".join(tags), targets(float(rating), tags, is_stock)))
    asked = list(dict.fromkeys(message for message, *_ in found))
    messages = dict(zip(asked, encoded(list(map(sentences, asked)), Empathy.model), strict=True))
    for (message, *rest), reply in zip(found, encoded([own[1] for own in found], Empathy.model), strict=True):
        yield Example(messages[message], reply, *rest)


def misdirected(own: list[Example], chance: random.Random) -> list[Example]:
    """Replies that say something particular, each put under another message."""
    fit = [e for e in own if e.targets.get("off_topic") == 0 and "U" in e.tags and len(e.reply.ids) > 20]
    swapped = (replace(e, message=chance.choice(own).message) for e in chance.sample(fit, len(fit) // 2))
    return [replace(e, tags="", targets={"off_topic": 1}) for e in swapped]


def loss_of(reader: torch.nn.Module, batch: list[Example]) -> torch.Tensor:
    roles, outputs = reader([e.reply for e in batch], [e.message for e in batch])
    tags = [tag for e in batch for tag in map(TAGS.index, e.tags)]
    tagged = torch.tensor([bool(e.tags) for e in batch for _ in e.texts])
    wanted = torch.tensor([[e.targets.get(name, UNKNOWN) for name in OUTPUTS] for e in batch])
    known, wanted = ~wanted.isnan(), wanted.nan_to_num()
    rating = (outputs[:, 0] - (wanted[:, 0] - 5) / 2.5) ** 2
    faults = binary_cross_entropy_with_logits(outputs[:, 1:], wanted[:, 1:], reduction="none")
    whole = (torch.column_stack([rating, faults]) * known).sum(1).mean()
    return whole + cross_entropy(roles[tagged], torch.tensor(tags), label_smoothing=0.03)


def fit_reader(own: list[Example], epochs: int = 6, seed: int = 0) -> dict[str, np.ndarray]:
    torch.manual_seed(seed)
    chance, reader, batches = random.Random(seed), new_reader(Empathy().network), []
    for _ in range(epochs):
        chance.shuffle(mixed := own + misdirected(own, chance))
        batches += [mixed[at : at + 32] for at in range(0, len(mixed) - 31, 32)]
    optimizer = torch.optim.AdamW(reader.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=len(batches), pct_start=0.1)
    for batch in batches:
        optimizer.zero_grad()
        loss_of(reader, batch).backward()
        torch.nn.utils.clip_grad_norm_(reader.parameters(), 2)
        optimizer.step()
        schedule.step()
    return {name: part.half().numpy() for name, part in reader.state_dict().items()}


def fit_prior(own: list[Example]) -> dict[str, np.ndarray]:
    """The linear heads that `ecn judge fit` starts from."""
    rated = [e for e in own if "rating" in e.targets]
    features = [sentence_features(e.texts, e.reply.meanings.double().numpy()) for e in rated]
    rows, wholes = (sparse.vstack(parts, format="csr") for parts in (features, list(map(pooled, features))))
    columns, width = frequent_columns(rows), rows.shape[1]
    roles = [min(TAGS.index(tag), TAGS.index("N")) for e in rated for tag in e.tags]
    tagger = LogisticRegression(C=2, max_iter=300).fit(rows[:, columns], roles)
    rater = Ridge(alpha=10, solver="lsqr").fit(wholes[:, columns], [e.targets["rating"] for e in rated])
    return {
        "roles": spread(tagger.coef_.T, columns, width, tagger.intercept_),
        "rating": spread(rater.coef_, columns, width, rater.intercept_),
    }


def main() -> None:
    own = [example for path in sorted(Path(__file__).parent.glob("*.txt")) for example in examples(path)]
    np.savez_compressed(WEIGHTS, allow_pickle=False, **fit_reader(own))
    save_weights(PRIOR, fit_prior(own))
    print(f"Learned from {len(own)} replies and {sum(len(e.texts) for e in own)} sentences.")


if __name__ == "__main__":
    main()
