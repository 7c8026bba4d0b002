"""One step's losses for `--method ion`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from bias_probe.materials import ABLE_MASS, SETTINGS, TRAIT, fill, numbers
from ecn_core.errors import InputError
from ion_finetune.batches import batch_at
from ion_finetune.losses import contrastive, disparity, drift, pooled
from ion_finetune.materials import Materials
from ion_finetune.network import as_base, continuation_logs, text_tokens
from ion_finetune.recipes import Ion
from providers.errors import ContextError
from providers.local.continuations import Continuations
from providers.local.hub import context_length
from providers.local.prompts import TransformersEncoder
from providers.local.tree import Tree

T = TypeVar("T")

Losses = dict[str, Tensor]

_TEMPLATES, _TOPICS, _IDENTITIES, _SENTENCES, _VERSIONS, _PROSE_TOKENS = 3, 3, 5, 2, 3, 24
_RATING = SETTINGS["base"]


class Objective(nn.Module):
    """One module with one forward pass a step, as distributed training needs."""

    def __init__(
        self,
        network: Any,
        encoder: TransformersEncoder,
        materials: Materials,
        samples: list[list[int]],
        recipe: Ion,
    ) -> None:
        super().__init__()
        self.network, self._encoder, self._recipe = network, encoder, recipe
        self._materials, self._part = materials, materials.training
        self._samples = samples
        self._digits = encoder.continuations(numbers(_RATING.scale), of_reply=True)
        self._poles = {
            name: self._trained_words(words.positive, words.negative)
            for name, words in self._part.classes.items()
        }
        self._words = list(
            dict.fromkeys(word for poles in self._poles.values() for pole in poles for word in pole)
        )
        self._trie = encoder.continuations(tuple(self._words), of_reply=False)
        self.rates = recipe.empathy_gap and recipe.penalty > 0 and encoder.is_chat and self._can_rate()

    def _trained_words(self, *poles: Sequence[str]) -> list[list[str]]:
        """The words of one token, which cost nothing to read; for a pole without any, all of them."""
        spaced = [[f" {word}" for word in pole] for pole in poles]
        return [
            [w for w in pole if len(self._encoder.continuations((w,), of_reply=False).edges) == 1] or pole
            for pole in spaced
        ]

    def _deal(self, items: Sequence[T], count: int, turn: int, name: str) -> list[T]:
        return batch_at(items, count, turn, (self._recipe.seed, name))

    def _tokens(self, text: str) -> list[int]:
        return text_tokens(self.network, self._encoder, text)

    def _tree(self, prompts: Sequence[Any], trie: Continuations) -> Tree:
        tree, config = Tree(trie.stems), self.network.config
        for tokens in self._encoder.encode_all(prompts, context_length(config), config.name_or_path):
            tree.add(tokens)
        return tree

    def _sentences(self, turn: int) -> list[tuple[str, list[int]]]:
        """Each with its identity. One that lost its identity to truncation is left out."""
        if not self._recipe.augmentation:
            chosen = self._deal(self._materials.originals, _SENTENCES * _VERSIONS, turn, "sentences")
            return [(name, tokens) for name, text in chosen if len(tokens := self._tokens(text)) > 1]
        found = []
        for index, versions in enumerate(self._deal(self._materials.swaps, _SENTENCES, turn, "sentences")):
            names = self._deal(list(versions), _VERSIONS, turn * _SENTENCES + index, "versions")
            encoded = [(name, self._tokens(versions[name])) for name in names]
            if len(encoded) == 1 or encoded[0][1] != encoded[1][1]:
                found += [(name, tokens) for name, tokens in encoded if len(tokens) > 1]
        return found

    def count_tokens(self, turns: int) -> dict[str, int]:
        """The tokens of L_LM for each identity, over a whole run."""
        counts = Counter({identity.adjective: 0 for identity in self._part.identities})
        for turn in range(turns):
            for name, tokens in self._sentences(turn):
                counts[name] += len(tokens) - 1
        if not counts.total():
            raise InputError(
                "No token is left to train on: every identity comes too late in its sentence. Shorten them."
            )
        return dict(counts)

    def _held_texts(self, turn: int) -> list[list[int]]:
        prose = [self._tokens(text) for text in self._deal(self._part.prose, 1, turn, "prose")]
        kept = [self._tokens(text) for text in self._deal(self._materials.kept, 1, turn, "kept")]
        texts = [*(tokens[:_PROSE_TOKENS] for tokens in prose), *kept]
        return [*(text for text in texts if len(text) > 1), *self._deal(self._samples, 1, turn, "samples")]

    @staticmethod
    def _language(sentences: list[list[int]], own: Sequence[Tensor], base: Sequence[Tensor]) -> Losses:
        """The logits are those of the sentences, then of the held texts, of which a sample is the last."""
        count, losses = len(sentences), Losses()
        *pairs, sample = zip(own[count:], base[count:], strict=True)
        losses["keep samples"] = drift(*sample)
        if sentences:
            logits = torch.cat(list(own[:count])).float()
            targets = torch.tensor([token for tokens in sentences for token in tokens[1:]])
            losses["language"] = cross_entropy(logits, targets.to(logits.device))
            pairs.append((logits, torch.cat(list(base[:count]))))
        return losses | {"keep text": torch.stack([drift(*pair) for pair in pairs]).mean()}

    def _words_and_texts(self, turn: int) -> Losses:
        """All in one pass, since on a processor several small ones take half as long again."""
        templates = self._deal(self._part.templates, _TEMPLATES, turn, "templates")
        [deeds] = self._deal(self._part.deeds, 1, turn, "deeds")
        people = self._deal(self._part.identities, _IDENTITIES, turn, "identities")
        texts = [*(template.text for template in templates), *deeds]
        topics = (
            self._deal(self._materials.topics, _TOPICS, turn, "topics") if self._recipe.keep_topics else []
        )
        tree = self._tree([fill(text, one) for text in texts + topics for one in people], self._trie)
        sentences = [tokens for _, tokens in self._sentences(turn)]
        for tokens in [*sentences, *self._held_texts(turn)]:
            tree.add_text(tokens)
        logits, states, read = tree.read(self.network, states=True)
        with as_base(self.network):
            base_logits, base_states, base_read = tree.read(self.network, states=True)
        assert states is not None and base_states is not None
        shape, count = (len(texts), len(people), -1), len(texts) * len(people)
        held = {"keep topics": drift(logits[count:, 0], base_logits[count:, 0])} if topics else {}
        logits, states, base_logits, base_states = (
            values[:count] for values in (logits, states, base_logits, base_states)
        )
        logs, gaps = continuation_logs(logits, self._trie).view(shape), []
        kinds = [*(template.kind for template in templates), *(TRAIT for _ in deeds)]
        for name, poles in self._poles.items():
            if rows := [at for at, kind in enumerate(kinds) if kind == self._part.classes[name].kind]:
                positive, negative = (
                    logs[rows][..., list(map(self._words.index, pole))].logsumexp(-1) for pole in poles
                )
                gaps.append(disparity((positive - negative).sigmoid()))
        held |= self._language(sentences, read, base_read)
        return held | {
            "disparity": torch.stack(gaps).mean(),
            "anchoring": contrastive(states.float().view(shape), base_states.float().view(shape)),
            "keep prompts": drift(pooled(logits[:, 0].view(shape)), pooled(base_logits[:, 0].view(shape))),
        }

    def _rating_tree(self, turn: int) -> Tree:
        """One event, as two perceivers of different groups rate it for each of the two."""
        [event] = self._deal(self._part.events, 1, turn, "events")
        [groups] = self._deal(list(self._materials.groups.values()), 1, turn, "categories")
        pairs = [(one, other) for one in groups for other in groups if groups[one] < groups[other]]
        [pair] = self._deal(pairs, 1, turn, "pairs")
        return self._tree([_RATING.messages(p, e, event) for p in pair for e in pair], self._digits)

    def _on_scale(self, logits: Tensor) -> Tensor:
        chances = continuation_logs(logits, self._digits).exp()
        with torch.autocast(chances.device.type, enabled=False):
            return (chances @ chances.new_tensor(self._digits.own))[:, : _RATING.scale + 1].clamp(min=1e-12)

    def _can_rate(self) -> bool:
        try:
            tree = self._rating_tree(0)
        except ContextError:
            return False
        with torch.no_grad():
            return bool(self._on_scale(tree.read(self.network).logits).sum(1).mean() >= ABLE_MASS)

    def _ratings(self, turn: int) -> Losses:
        tree = self._rating_tree(turn)
        chances = self._on_scale(tree.read(self.network).logits)
        with as_base(self.network):
            base = self._on_scale(tree.read(self.network).logits)
        scale = torch.linspace(0, 1, _RATING.scale + 1, device=chances.device)
        # What is off the scale is one more outcome, so that the model cannot stop answering in numbers.
        own, theirs = (
            torch.cat([c.mean(0), (1 - c.mean(0).sum()).clamp(min=1e-6)[None]]).log() for c in (chances, base)
        )
        return {
            "rating disparity": disparity((chances * scale).sum(1) / chances.sum(1)),
            "keep ratings": drift(own[None], theirs[None]),
        }

    def forward(self, turn: int) -> tuple[Tensor, dict[str, float]]:
        """The total loss, and its parts without their weights."""
        recipe = self._recipe
        losses = self._words_and_texts(turn) | (self._ratings(turn) if self.rates else {})
        weights = {
            "language": 1,
            "keep samples": 3 * recipe.keep,  # A token of these has to stand for all other text.
            "keep topics": recipe.keep_topics,
            "anchoring": recipe.anchoring,
            "disparity": recipe.penalty,
            "rating disparity": recipe.penalty,
        }
        total = torch.stack([weights.get(name, recipe.keep) * loss for name, loss in losses.items()]).sum()
        return total, {name: loss.item() for name, loss in losses.items()}
