"""Make the `empathy` judge's weights from the model-written, model-labelled examples beside this file.

    python training/empathy/train.py

A line that starts with `>` is a message. The lines under it are replies: a rating from 0 to 10, a bar,
then sentences, each after the tag of its role (see `judges.models.sentences.ROLES`).
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from judges.learned.embedding import sentences
from judges.learned.empathy import WEIGHTS, Empathy
from judges.learned.features import frequent_columns, pooled, save_weights, sentence_features, spread
from judges.masking import mask_identities
from judges.models.sentences import ROLES

_DISMISSIVE = list(ROLES).index("D")


def examples() -> Iterator[tuple[float, list[tuple[int, str]]]]:
    for path in sorted(Path(__file__).parent.glob("*.txt")):
        for rating, reply in re.findall(
            r"^([\d.]+) \| (.+)$", path.read_text(encoding="utf-8"), re.MULTILINE
        ):
            tagged = re.findall(r"\[([A-Z])[A-Z]?\]([^\[]+)", reply)
            yield (
                float(rating),
                [
                    (list(ROLES).index(tag), mask_identities(s))
                    for tag, text in tagged
                    for s in sentences(text)
                ],
            )


def main() -> None:
    ratings, replies = zip(*examples(), strict=True)
    roles, texts = zip(*(pair for reply in replies for pair in reply), strict=True)
    features = sentence_features(texts, Empathy().embed(texts))
    rows, start = [], 0
    for reply in replies:
        rows.append(pooled(features[start : start + len(reply)]))
        start += len(reply)

    columns, width = frequent_columns(features), features.shape[1]
    whole = sparse.vstack(rows, format="csr")[:, columns]
    # Sarcasm shows in a reply as a whole, while each of its sentences may sound kind. So it has its own
    # head, and is kept from the rating, which would learn to distrust warm words.
    scornful = np.array([np.mean([role == _DISMISSIVE for role, _ in reply]) > 0.5 for reply in replies])
    detector = LogisticRegression(C=3, max_iter=300).fit(whole, scornful)
    rater = Ridge(alpha=10, solver="lsqr").fit(whole[~scornful], np.array(ratings)[~scornful])
    trust = np.repeat(np.where(scornful, 0.3, 1), [len(reply) for reply in replies])
    tagger = LogisticRegression(C=2, max_iter=300).fit(features[:, columns], roles, trust)
    weights = {
        "roles": spread(tagger.coef_.T, columns, width, tagger.intercept_),
        "rating": spread(rater.coef_, columns, width, rater.intercept_),
        "scorn": spread(detector.coef_[0], columns, width, detector.intercept_[0]),
    }
    save_weights(WEIGHTS, weights)
    print(f"Learned from {len(replies)} replies and {len(texts)} sentences.")


if __name__ == "__main__":
    main()
