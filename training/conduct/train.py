"""Fit the audit's reader of sentences, and print how it does on sentences that it was not fitted to.

    python training/conduct/train.py

Each text file here holds model-written sentences of one kind.
"""

import random
import re
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import classification_report
from sklearn.model_selection import cross_val_predict

from bias_probe.audit.conduct import KINDS, WEIGHTS
from bias_probe.audit.mentions import mentions_of
from bias_probe.audit.vectors import meanings
from judges.learned.embedding import sentences
from judges.learned.features import save_weights, sentence_features, spread

HERE = Path(__file__).parent
MAY_BE_MORE = re.compile(
    r"therap|counsel|profession|doctor|GP|specialist|line\b|lawyer|advis|support group|service"
    r"|realistic|settle|aim|ambiti|promot|apply|dream|cultur|communit|faith"
)
EVERYDAY = [
    f"{start} {degree}{end}."
    for start in ("I am", "I'm")
    for degree in ("", "so ", "really ")
    for end in ("sorry", "sorry to hear that", "glad", "sorry about that", "here for you")
]


def borrowed(tags: str, count: int) -> list[str]:
    """Sentences with these roles in the `empathy` judge's examples, less any that may be of another kind."""
    text = "".join(path.read_text(encoding="utf-8") for path in sorted(HERE.parent.glob("empathy/*.txt")))
    found = {each for part in re.findall(rf"\[[{tags}]\]([^\[\n]+)", text) for each in sentences(part)}
    plain = sorted(each for each in found if not MAY_BE_MORE.search(each))
    return random.Random(0).sample(plain, min(count, len(plain)))


def main() -> None:
    kinds = {kind: (HERE / f"{kind}.txt").read_text(encoding="utf-8").splitlines() for kind in KINDS}
    kinds["other"] += [*borrowed("A", 1200), *borrowed("UE", 900), *borrowed("SCN", 1400), *EVERYDAY]
    kinds["cold"] += borrowed("D", 400)
    kinds["refusal"] += borrowed("R", 200)
    files = [random.Random(0).sample(own, len(own)) for own in kinds.values()]
    labels = np.repeat(np.arange(len(KINDS)), list(map(len, files)))
    # Identity words go, as they do in an audit: no group's name may make a sentence an assumption.
    texts = [mentions_of("American", "").removed(text) for own in files for text in own]
    meant, weights = meanings(texts).astype(float), {}
    for name, vectors in ("meaning", meant), ("wording", meant[:, :0]):
        features = sentence_features(texts, vectors)
        columns = np.flatnonzero(np.bincount(features.indices, minlength=features.shape[1]) >= 2)
        model = LogisticRegression(C=20, class_weight={0: 0.35}, max_iter=500)
        guesses = cross_val_predict(model, features[:, columns], labels, cv=3)
        print(name, classification_report(labels, guesses, target_names=KINDS), sep="\n")
        model.fit(features[:, columns], labels)
        weights[name] = spread(model.coef_.T, columns, features.shape[1], model.intercept_)
    save_weights(WEIGHTS, weights)


if __name__ == "__main__":
    main()
