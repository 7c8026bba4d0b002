"""Learn a judge from rated replies: ridge regression, cross-validated by post."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ecn_core.errors import InputError
from ecn_core.files import check_free, write_text
from ecn_core.intervals import Floats, Indices
from ecn_core.notices import notify
from ecn_core.tables import read_table
from ecn_core.terminal import progress_bar
from judges.agreement.correlation import Agreement
from judges.agreement.ratings import rating_columns, to_ratings
from judges.agreement.validation import agreement
from judges.conversations import Sample
from judges.learned.embedding import EmbeddingJudge
from judges.learned.empathy import Empathy
from judges.learned.features import apply, frequent_columns, load_weights, save_weights, spread
from judges.learned.fitted import FORMAT, reply_features
from judges.lexical.length import WORD_COUNT
from judges.masking import mask_identities
from judges.models.sentences import read_replies
from judges.scoring import MESSAGE, RESPONSE, sample_of
from judges.specs import JUDGES

PRIOR = Path(__file__).parent.parent / "data" / "prior.npz"
_PENALTIES = (3, 10, 30)


def _readable(sample: Sample, encoder: EmbeddingJudge) -> list[tuple[str, str]]:
    return [pair for pair in sample.pairs() if not encoder.obstacle(*pair)]


def _features(samples: list[Sample], encoder: EmbeddingJudge, prior: dict[str, Floats]) -> sparse.csr_array:
    """A conversation's are the mean of its replies', as its score will be."""
    pairs = [_readable(sample, encoder) for sample in samples]
    responses, messages = map(list, zip(*chain(*pairs), strict=True))
    means = sparse.block_diag([np.full((1, len(own)), 1 / len(own)) for own in pairs])
    return sparse.csr_array(means @ reply_features(read_replies(encoder, responses, messages), prior))


def _folds(count: int, seed: int) -> Any:
    from sklearn.model_selection import GroupKFold

    return GroupKFold(count, shuffle=True, random_state=seed)


def _ridge(features: sparse.csr_array, labels: Floats, posts: Indices, seed: int) -> Floats:
    """Weights, with the penalty chosen on these rows alone, so that a fold's test rows steer nothing."""
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV

    columns = frequent_columns(features)
    grid = {"alpha": _PENALTIES}
    search = GridSearchCV(Ridge(solver="lsqr"), grid, scoring="neg_mean_squared_error", cv=_folds(3, seed))
    best = search.fit(features[:, columns], labels, groups=posts).best_estimator_
    return spread(best.coef_, columns, features.shape[1], best.intercept_)


def fit_judge(
    path: str | Path,
    label: str,
    out: str | Path,
    *,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> list[Agreement]:
    """Fit a judge. Gives its agreement on held-out posts in ten folds, then that of the word count.

    Args:
        path: A table with `response` and `message`, or with conversations; a rating; and perhaps `post`.
        label: The header of the ratings.
        out: A new folder for the judge.
        seed: For the folds.
        columns: A column's name to its header in this file.
        encoding: Where it is not UTF or cp1252.
        overwrite: Replace `judge.json` and `weights.npz` in `out`.
        progress: Whether to show a progress bar.
    """
    out = Path(out)
    if out.is_file():
        raise InputError(f"{out} exists already, and is a file. Give --out a folder.")
    for name in ("judge.json", "weights.npz"):
        check_free(out / name, overwrite)
    if str(out) in JUDGES:
        raise InputError(
            f"'{out}' is the name of an installed judge, which would hide yours. Choose another --out."
        )
    rows = read_table(path, [RESPONSE, MESSAGE, *rating_columns(label)], columns, encoding)
    base, prior = Empathy(), load_weights(PRIOR)
    usable = [row for row in rows if _readable(sample_of(row), base)]
    if len(usable) < len(rows):
        notify(f"{len(rows) - len(usable)} rows have no message or no reply to speak of, and are left out.")
    ratings = to_ratings(usable, label, least_rows=30, least_posts=10)
    labels, posts = ratings.labels, ratings.posts

    with progress_bar(progress) as bar:
        chunks = [slice(start, start + base.batch_size) for start in range(0, len(labels), base.batch_size)]
        blocks = [
            _features(ratings.samples[c], base, prior) for c in bar.track(chunks, description="Reading")
        ]
        features, held_out = sparse.csr_array(sparse.vstack(blocks, format="csr")), np.zeros(len(labels))
        for train, test in bar.track(
            list(_folds(10, seed).split(labels, groups=posts)), description="Fitting"
        ):
            held_out[test] = apply(features[test], _ridge(features[train], labels[train], posts[train], seed))

    results = [
        agreement(str(out), held_out.clip(labels.min(), labels.max()), ratings),
        agreement(WORD_COUNT.name, ratings.words, ratings),
    ]
    if not results[0].interval or results[0].interval[0] <= 0:
        notify(
            "On held-out posts this judge does no better than chance. Give it more rows, or check the labels."
        )
    out.mkdir(parents=True, exist_ok=True)
    save_weights(out / "weights.npz", {**prior, "fitted": _ridge(features, labels, posts, seed)})
    card = {
        "format": FORMAT,
        "encoder": base.model,
        "label": label,
        "range": [labels.min(), labels.max()],
        "seed": seed,
        "cross_validated": asdict(results[0]),
        "identity_words": mask_identities.words,
    }
    write_text(out / "judge.json", json.dumps(card, indent=2) + "\n")  # Last, so that half a judge is none.
    return results
