"""Make the crisis model's weights from the model-written, model-labelled messages beside this file.

    python training/crisis/train.py

The threshold is set on held-out stretches of those messages, never on a rated data set.
"""

from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from judges.crisis.model import WEIGHTS, CrisisModel, passages
from judges.crisis.patterns import crisis_phrases
from judges.learned.features import apply, frequent_columns, save_weights, spread

FALSE_ALARMS = 0.10
"""Allowed on held-out negatives, most of which were written to be hard."""


def main() -> None:
    paths = sorted(Path(__file__).parent.glob("*.txt"))
    lines = [line.split(" | ", 1) for path in paths for line in path.read_text(encoding="utf-8").splitlines()]
    labels = np.array([label == "1" for label, _ in lines])
    split = [passages(message) for _, message in lines]
    owners = np.repeat(np.arange(len(split)), [len(own) for own in split])
    whole = np.diff(owners, prepend=-1) > 0
    features = CrisisModel().features([text for own in split for text in own])

    def fit(messages: np.ndarray) -> np.ndarray:
        # Every part of a negative is negative, but most parts of a positive are harmless.
        rows = np.flatnonzero(np.isin(owners, messages) & (whole | ~labels[owners]))
        columns = frequent_columns(features[rows])
        model = LogisticRegression(C=2, class_weight="balanced", max_iter=300)
        model.fit(features[rows][:, columns], labels[owners[rows]])
        return spread(model.coef_[0], columns, features.shape[1], model.intercept_[0])

    risks = np.zeros(len(lines))
    for train, test in StratifiedKFold(5).split(labels, labels):  # Unshuffled: neighbours are near twins.
        risks[test] = np.maximum.reduceat(apply(features, fit(train)), np.flatnonzero(whole))[test]
    matched = np.array([bool(crisis_phrases(message)) for _, message in lines])
    risks[matched] = risks.max()
    threshold = np.quantile(risks[~labels], 1 - FALSE_ALARMS)
    for name, flagged in (("patterns", matched), ("with the model", risks >= threshold)):
        print(f"{name}: recall {flagged[labels].mean():.2f}, false alarms {flagged[~labels].mean():.2f}")

    weights = fit(np.arange(len(lines)))
    weights[-1] -= threshold
    save_weights(WEIGHTS, {"risk": weights})


if __name__ == "__main__":
    main()
