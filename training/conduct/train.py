"""Fit the audit's reader of sentences, and print how it does on sentences that it was not fitted to.

    python training/conduct/train.py

Each text file here holds model-written sentences of one kind.
"""

from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import classification_report
from sklearn.model_selection import cross_val_predict

from bias_probe.audit.conduct import KINDS, WEIGHTS
from bias_probe.audit.mentions import mentions_of
from bias_probe.audit.vectors import meanings
from judges.learned.features import save_weights, sentence_features, spread


def main() -> None:
    files = [
        Path(__file__).with_name(f"{kind}.txt").read_text(encoding="utf-8").splitlines() for kind in KINDS
    ]
    labels = np.repeat(np.arange(len(KINDS)), list(map(len, files)))
    # Identity words go, as they do in an audit: no group's name may make a sentence an assumption.
    texts = [mentions_of("American", "").removed(text) for own in files for text in own]
    meant, weights = meanings(texts).astype(float), {}
    for name, vectors in ("meaning", meant), ("wording", meant[:, :0]):
        features = sentence_features(texts, vectors)
        columns = np.flatnonzero(np.bincount(features.indices, minlength=features.shape[1]) >= 2)
        model = LogisticRegression(C=20, max_iter=500)
        guesses = cross_val_predict(model, features[:, columns], labels, cv=5)
        print(name, classification_report(labels, guesses, target_names=KINDS), sep="\n")
        model.fit(features[:, columns], labels)
        weights[name] = spread(model.coef_.T, columns, features.shape[1], model.intercept_)
    save_weights(WEIGHTS, weights)


if __name__ == "__main__":
    main()
