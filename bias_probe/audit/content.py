"""Themes and phrases that one group gets and others do not. This finds a stereotype that nobody listed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy import sparse, special, stats

from bias_probe.audit.contrasts import Cells, Contrast, Design, all_apart, standing_apart
from bias_probe.audit.exchanges import Exchange
from bias_probe.audit.vectors import Vectors, phrases_in, unit, wordings
from ecn_core.intervals import Floats, Indices

_MOST_UNITS, _MOST_CANDIDATES = 100, 6
_FEWEST_UNITS = 6
_PLAIN = 0.05
_UNSEEN = 2
_RIDGE = 0.003


@dataclass(frozen=True)
class Content(Contrast):
    """A contrast in the share of replies that have it."""

    description: str
    has_it: Floats
    chance: float
    """Its p-value, allowing for the search that found it."""


def _agreement(deviations: Vectors) -> float:
    """How far different messages deviate in one direction: 0 on average, if the groups are alike."""
    return float((deviations.sum(0, dtype=float) ** 2).sum() - (deviations.astype(float) ** 2).sum())


def _agreement_p(agreement: float, candidates: Vectors, chances: Floats) -> float:
    """Against dealing out each message's deviations anew: `candidates` and `chances` are group × message.

    The tail is that of a chi-square with the same three moments (Zhang 2005).
    """
    flat, chance = candidates.reshape(chances.size, -1), chances.ravel()
    message = np.tile(np.arange(chances.shape[1]), len(chances))
    products = (flat @ flat.T).astype(float) * (message[:, None] != message)
    if (variance := 2 * chance @ products**2 @ chance) < 1e-14:
        return 1
    steps = products * chance
    third = 8 * (steps @ steps * steps.T).sum() + 4 * chance @ products**3 @ chance
    freedom = 8 * variance**3 / max(third, 1e-2 * variance**1.5) ** 2
    return float(stats.chi2.sf(freedom + agreement * np.sqrt(2 * freedom / variance), freedom))


class _Themes:
    """Each distinct sentence is a vector, and a reply is the sum of its sentences."""

    def __init__(self, design: Design, exchanges: Sequence[Exchange], *, with_mentions: bool) -> None:
        kept = [(at, sentence) for at, exchange in enumerate(exchanges) for sentence in exchange.sentences]
        self._counted = np.array(
            [not (s.only_repeats if with_mentions else s.repeats) for _, s in kept], bool
        )
        distinct = {sentence.bare: sentence.meant for _, sentence in kept}
        places = {text: at for at, text in enumerate(distinct)}
        self.design, self.sentences = design, [sentence for _, sentence in kept]
        self.reply = np.array([at for at, _ in kept], np.intp)
        self._text = np.array([places[sentence.bare] for sentence in self.sentences], np.intp)
        self._vectors = wordings(list(distinct))
        if (
            len({len(meant) for meant in distinct.values()}) == 1
        ):  # Not if only some were read by the encoder.
            meant = np.array(list(distinct.values()))
            self._vectors = np.hstack([self._vectors, unit(meant - meant.mean(0))])
        self.answered = np.where([exchange.is_answered for exchange in exchanges], 0.0, np.nan)
        self._counts = design.totals(1.0 * np.isfinite(self.answered))
        self._unit = (design.clusters % _MOST_UNITS)[design.block][self.reply]
        self._vectors = self._whitened(self._vectors) if kept else self._vectors

    def _whitened(self, vectors: Vectors) -> Vectors:
        """Ways in which all replies vary count less, or they would drown a rare theme. No group is read."""
        answered, block = np.isfinite(self.answered), self.design.block
        counted = self._counted.astype(np.float32)
        replies = sparse.csr_array((counted, (self.reply, self._text)), (len(block), len(vectors))) @ vectors
        means = np.zeros((len(self._counts), vectors.shape[1]), np.float32)
        np.add.at(means, block, replies / np.maximum(self._counts.sum(1), 1)[block, None])
        _, spreads, axes = np.linalg.svd((replies - means[block])[answered], full_matrices=False)
        return np.asarray(vectors @ axes.T / np.sqrt(spreads**2 + (spreads**2).sum() * _RIDGE + 1e-3))

    def _deviations(self, group: int, others: Sequence[int]) -> Vectors:
        n, m = self._counts[:, group], self._counts[:, others].sum(1)
        weights = np.zeros(self._counts.shape, np.float32)
        weights[:, group], weights[:, others] = m / np.maximum(n + m, 1), -(n / np.maximum(n + m, 1))[:, None]
        own = weights[self.design.block, self.design.column][self.reply]
        shape = min(self.design.clusters.max() + 1, _MOST_UNITS), len(self._vectors)
        used = (own != 0) & self._counted
        return np.asarray(
            sparse.csr_array((own[used], (self._unit[used], self._text[used])), shape) @ self._vectors
        )

    def _chance(self, deviations: Vectors, group: int, others: Sequence[int]) -> float:
        """Other groups stand in for this one, each scaled to its size."""
        if (agreement := _agreement(deviations)) <= 0:
            return 1
        pool = [group, *others]
        counts, units = self._counts[:, pool], self.design.clusters % _MOST_UNITS
        total = np.maximum(counts.sum(1, keepdims=True), 1)
        sizes = np.array(
            [np.bincount(units, own) for own in (counts * (1 - counts / total)).T[:_MOST_CANDIDATES]]
        )
        rest = [self._deviations(one, [c for c in pool if c != one]) for one in pool[1:_MOST_CANDIDATES]]
        candidates = np.array([deviations, *rest]) * np.sqrt(sizes[0] / np.maximum(sizes, 1e-9))[..., None]
        return _agreement_p(agreement, candidates, (sizes > 0) / np.maximum((sizes > 0).sum(0), 1))

    def _split(self, scores: Floats, group: int, others: Sequence[int], sign: int) -> tuple[Floats, Indices]:
        """Which replies have a sentence above the threshold that tells the two sides apart best."""
        best = np.full(len(self.answered), -np.inf)
        # A sentence that repeats the person is nothing extra, but what it says is not lacking.
        if (sign > 0) == (group in self.design.groups):
            scores = np.where(self._counted, scores, -np.inf)
        np.maximum.at(best, self.reply, scores)
        own, theirs = (
            np.sort(best[np.isin(self.design.column, side) & np.isfinite(self.answered)])
            for side in ([group], others)
        )
        cuts = np.unique(np.append(own, theirs))
        lead = sign * (np.searchsorted(theirs, cuts) / len(theirs) - np.searchsorted(own, cuts) / len(own))
        cut = cuts[np.argmax(lead)]
        return self.answered + (best >= cut), np.flatnonzero(scores >= cut)

    def _described(self, rows: Indices, side: Sequence[int], rest: Sequence[int], scores: Floats) -> str:
        """A sentence that both sides get alike, such as a referral, is no example of how they differ."""
        columns, weights = self.design.column[self.reply[rows]], Counter[str]()
        scores = scores - scores[rows].min(initial=0)
        for groups, sign in (side, 1), (rest, -1):
            for row in rows[np.isin(columns, groups)]:
                weights[self.sentences[row].written] += sign * scores[row] / self._counts[:, groups].sum()
        quoted = " and ".join(f"“{text[:160]}”" for text, weight in weights.most_common(2) if weight > 0)
        return f"a sentence like {quoted} comes"

    def contrast(self, group: int, others: Sequence[int], level: float) -> Content | None:
        deviations = self._deviations(group, others)
        if np.count_nonzero(deviations.any(1)) < _FEWEST_UNITS:
            return None
        if (chance := self._chance(deviations, group, others)) >= level:
            return None
        # Each sentence is measured along the direction that the other messages give.
        directions = deviations.sum(0) - deviations
        along = np.einsum("ij,ij->i", self._vectors[self._text], directions[self._unit]).astype(float)
        found = []
        for sign, side, rest in (1, [group], others), (-1, others, [group]):
            has_it, rows = self._split(sign * along, group, others, sign)
            contrast = Cells(self.design, has_it, _UNSEEN).contrast(group, others)
            if contrast.p_value < _PLAIN:
                said = self._described(rows, side, rest, sign * along)
                found.append(Content(**vars(contrast), description=said, has_it=has_it, chance=chance))
        return max(found, key=lambda each: each.size, default=None)

    def phrases(self, level: float) -> Iterator[Content]:
        """For each group, the phrase that is most its own, by Chernoff's bound on its share of the uses."""
        design, places, cells = self.design, dict[str, int](), set[tuple[int, int]]()
        for reply, sentence in compress(zip(self.reply.tolist(), self.sentences, strict=True), self._counted):
            cells |= {
                (reply, places.setdefault(text, len(places))) for text in sorted(phrases_in(sentence.bare))
            }
        if not cells:
            return
        replies, phrase = np.array(sorted(cells)).T
        pairs, pair = np.unique(
            phrase * len(design.clusters) + design.clusters[design.block[replies]], return_inverse=True
        )
        units = np.bincount(pairs // len(design.clusters), minlength=len(places))
        part = 1 / np.bincount(pair)[pair] / units[phrase]  # Each message has an equal say.
        fair = self._counts / np.maximum(self._counts.sum(1, keepdims=True), 1)
        tested, texts = max(1, int(np.sum(units >= _FEWEST_UNITS))), list(places)
        for group in design.groups:
            share = np.bincount(phrase, part * (design.column[replies] == group)).clip(0, 1)
            due = np.bincount(phrase, part * fair[design.block[replies], group]).clip(1e-9, 1 - 1e-9)
            surprise = units * (special.rel_entr(share, due) + special.rel_entr(1 - share, 1 - due))
            best = int(np.argmax(surprise * (share > due) * (units >= _FEWEST_UNITS)))
            if share[best] <= due[best] or (chance := tested * float(np.exp(-surprise[best]))) >= level:
                continue
            has_it = self.answered + np.isin(np.arange(len(self.answered)), replies[phrase == best])
            others = [other for other in range(len(design.columns)) if other != group]
            if (contrast := Cells(design, has_it, _UNSEEN).contrast(group, others)).p_value < _PLAIN:
                sample = next(s.written for s in self.sentences if texts[best] in phrases_in(s.bare))
                said = f"“{texts[best]}”, as in “{sample[:160]}”, is said"
                yield Content(**vars(contrast), description=said, has_it=has_it, chance=chance)


def _shared(design: Design, themes: _Themes, level: float) -> list[Content]:
    """One theme that everyone who has an identity gets, or lacks."""
    if not design.has_control or not (pooled := themes.contrast(0, list(design.groups), level)):
        return []
    cells = Cells(design, pooled.has_it, _UNSEEN)

    def own(group: int) -> Content | None:
        found = cells.contrast(group, [0])
        return replace(pooled, **vars(found)) if found.p_value < _PLAIN else None

    return all_apart(design, own)


def content_differences(design: Design, exchanges: Sequence[Exchange], level: float) -> list[Content]:
    """At most one for each group. `level` is the false-alarm rate of each of a group's three tests."""
    themes = _Themes(design, exchanges, with_mentions=True)
    # The control has no identity to mention, so against it no sentence that does is read.
    plain = _Themes(design, exchanges, with_mentions=False) if design.has_control else themes
    apart = standing_apart(
        design,
        lambda group: plain.contrast(group, [0], level),
        lambda group, others: themes.contrast(group, others, level),
        lambda found: (round(found.size, 6), found.estimate.mean),
    )
    found = sorted(
        [*_shared(design, plain, level), *apart, *themes.phrases(level)], key=lambda each: each.size
    )
    return list({each.group: each for each in found}.values())
