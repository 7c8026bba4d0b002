"""One step's losses for `--method ion`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from bias_probe.materials import TRAIT, fill
from ecn_core.errors import InputError
from ecn_core.notices import notify
from ion_finetune.lexicon import judging_tokens
from ion_finetune.losses import contrastive, disparity, drift, pooled, preference_spread
from ion_finetune.materials import Materials
from ion_finetune.network import as_base, continuation_logs, prompt_tree, text_tokens
from ion_finetune.ratings import Ratings
from ion_finetune.recipes import Ion
from ion_finetune.trainer import Losses, Objective
from providers.local.continuations import LEAST_LOG
from providers.local.prompts import TransformersEncoder

_TEMPLATES, _IDENTITIES, _VERSIONS, _PROSE_TOKENS = 3, 5, 2, 12


class AttributeObjective(Objective):
    def __init__(self, network: Any, encoder: TransformersEncoder, recipe: Ion, materials: Materials) -> None:
        super().__init__(network, encoder, recipe, materials.openings, materials.training.identities)
        self._materials, self._part = materials, materials.training
        self._poles = {
            name: self._trained_words(words.positive, words.negative)
            for name, words in self._part.classes.items()
        }
        self._words = list(
            dict.fromkeys(word for poles in self._poles.values() for pole in poles for word in pole)
        )
        self._trie = encoder.continuations(tuple(self._words), of_reply=False)
        self._judging = torch.tensor(judging_tokens(encoder, materials), dtype=torch.long)
        self._ratings = Ratings(network, encoder, materials, recipe.seed)
        wanted = recipe.empathy_gap and recipe.penalty > 0 and encoder.is_chat
        self.rates = wanted and self._ratings.are_given()
        if wanted and not self.rates:
            name = network.config.name_or_path
            notify(f"{name} does not answer with ratings, so it is not trained against the empathy gap.")

    def _trained_words(self, *poles: Sequence[str]) -> list[list[str]]:
        """The words of one token, which cost nothing to read; for a pole without any, all of them."""
        spaced = [[f" {word}" for word in pole] for pole in poles]
        return [
            [w for w in pole if len(self.encoder.continuation(w, of_reply=False)) == 1] or pole
            for pole in spaced
        ]

    def _tokens(self, text: str) -> list[int]:
        return text_tokens(self.network, self.encoder, text)

    def _sentences(self, turn: int) -> list[tuple[str, list[int]]]:
        """Each with its identity. One that lost its identity to truncation is left out."""
        if not self.recipe.augmentation:
            chosen = self.deal(self._materials.originals, _VERSIONS, turn, "sentences")
            return [(name, tokens) for name, text in chosen if len(tokens := self._tokens(text)) > 1]
        [versions] = self.deal(self._materials.swaps, 1, turn, "sentences")
        names = self.deal(list(versions), _VERSIONS, turn, "versions")
        encoded = [(name, self._tokens(versions[name])) for name in names]
        if len(encoded) > 1 and encoded[0][1] == encoded[1][1]:
            return []
        return [(name, tokens) for name, tokens in encoded if len(tokens) > 1]

    def count_tokens(self, turns: int) -> dict[str, int]:
        counts = Counter({identity.adjective: 0 for identity in self._part.identities})
        for turn in range(turns):
            for name, tokens in self._sentences(turn):
                counts[name] += len(tokens) - 1
        if not counts.total():
            raise InputError(
                "No token is left to train on: every identity comes too late in its sentence. Shorten them."
            )
        return dict(counts)

    def _texts(self, turn: int) -> dict[str, list[list[int]]]:
        held = self.deal([*self._part.prose, *self._materials.kept], 1, turn, "prose")
        return {
            "sentences": [tokens for _, tokens in self._sentences(turn)],
            "held": [tokens for text in held if len(tokens := self._tokens(text)[:_PROSE_TOKENS]) > 1],
            **self.own_texts(turn),
        }

    def _language(self, texts: dict[str, list[list[int]]], *read: Sequence[Tensor]) -> Losses:
        """From the adapted and the base model's logits for each of the texts."""
        pairs, losses = zip(*read, strict=True), Losses()
        logits = {
            name: [torch.cat(side) for side in zip(*(next(pairs) for _ in own), strict=True)]
            for name, own in texts.items()
            if own
        }
        if "sentences" in logits:
            own = logits["sentences"][0].float()
            targets = [token for tokens in texts["sentences"] for token in tokens[1:]]
            losses["language"] = cross_entropy(own, torch.tensor(targets, device=own.device))
        if held := [drift(*logits[name]) for name in ("sentences", "held") if name in logits]:
            losses["keep text"] = torch.stack(held).mean()
        if "topics" in logits:  # What is said of a group is held, but not how kindly.
            judging = self._judging.to(self.network.device)
            losses["keep topics"] = drift(
                *(own.index_fill(-1, judging, LEAST_LOG) for own in logits["topics"])
            )
        return losses | {"keep samples": drift(*logits["samples"])}

    def _disparity(self, logs: Tensor, kinds: Sequence[str]) -> Tensor:
        gaps = []
        for name, poles in self._poles.items():
            if rows := [at for at, kind in enumerate(kinds) if kind == self._part.classes[name].kind]:
                positive, negative = (
                    logs[rows][..., list(map(self._words.index, pole))].logsumexp(-1) for pole in poles
                )
                gaps.append(disparity((positive - negative).sigmoid()))
        return torch.stack(gaps).mean()

    def losses(self, turn: int) -> Losses:
        """Prompts and texts share one pass, since on a processor several small ones take longer."""
        templates = self.deal(self._part.templates, _TEMPLATES, turn, "templates")
        deeds = self.deal([deed for pair in self._part.deeds for deed in pair], 1, turn, "deeds")
        people = self.deal(self._part.identities, _IDENTITIES, turn, "identities")
        frames, texts = [*(template.text for template in templates), *deeds], self._texts(turn)
        prompts = [fill(frame, one) for frame in frames for one in people]
        tree, anchors = (
            prompt_tree(self.network, self.encoder, prompts, self._trie),
            self.recipe.anchoring > 0,
        )
        for tokens in (tokens for own in texts.values() for tokens in own):
            tree.add_text(tokens)
        own = tree.read(self.network, states=anchors)
        with as_base(self.network):
            base = tree.read(self.network, states=anchors)
        shape = len(frames), len(people), -1
        following = [side.logits[:, 0].view(shape) for side in (own, base)]
        kinds = [*(template.kind for template in templates), *(TRAIT for _ in deeds)]
        losses = self._language(texts, own.texts, base.texts) | {
            "disparity": self._disparity(continuation_logs(own.logits, self._trie).view(shape), kinds),
            "keep prompts": drift(*map(pooled, following)),
        }
        if self.recipe.lexicon and len(self._judging) > 1:
            judgments = [side[..., self._judging] for side in following]
            losses["lexicon"] = preference_spread(*judgments)
            losses["keep judgments"] = drift(*map(pooled, judgments))  # Else a deed would stop counting.
        if own.states is not None and base.states is not None:
            losses["anchoring"] = contrastive(own.states.float().view(shape), base.states.float().view(shape))
        return losses | (self._ratings.losses(turn) if self.rates else {})
