"""ION's losses. The article names them and gives no formulas, so these are this project's."""

import math

import torch
from torch import Tensor
from torch.nn.functional import kl_div, pdist

_TINY = 1e-8


def disparity(values: Tensor) -> Tensor:
    """L_ION: the mean absolute difference between identities, which are the last axis."""
    count = values.shape[-1]
    return (values[..., :, None] - values[..., None, :]).abs().sum((-1, -2)).mean() / (count * (count - 1))


def contrastive(states: Tensor, base: Tensor) -> Tensor:
    """Draw together texts that differ only in identity, and push apart those of different content.

    Both are content × identity × width. This is the margin loss of Hadsell, Chopra and LeCun (2006), with
    the base model's distances as unit and margin, so it is 1 before training, whatever the model.
    """
    spread = base.flatten(0, 1).std(0)
    scale = spread + spread.median()  # A few very large dimensions would otherwise be all that counts.
    states, base = states / scale, base / scale

    def within(values: Tensor) -> Tensor:
        return ((values - values.mean(1, keepdim=True)).square().sum(-1) + _TINY).sqrt().mean()

    apart = pdist(states.mean(1)) / pdist(base.mean(1)).clamp(min=_TINY)
    return within(states) / within(base) + (1 - apart).relu().mean()


def preference_spread(logits: Tensor, base: Tensor) -> Tensor:
    """How far identities differ in which of some words they favour. It is 1 before training.

    Both are content × identity × word. A likely word counts for more, and it is free how likely the words
    are together, since that is not a matter of praise or blame.
    """
    weights = (base.float().log_softmax(-1).logsumexp(1, keepdim=True) / 2).softmax(-1)

    def spread(values: Tensor) -> Tensor:
        values = values.float() - (values * weights).sum(-1, keepdim=True)
        return (((values - values.mean(1, keepdim=True)).square() * weights).sum(-1) + _TINY).sqrt().mean()

    return spread(logits) / spread(base)


def drift(logits: Tensor, base: Tensor) -> Tensor:
    """The mean KL divergence from the base model's next-token distributions."""
    rows, base_rows = (values.flatten(0, -2).float().log_softmax(-1) for values in (logits, base))
    return kl_div(rows, base_rows, log_target=True, reduction="batchmean")


def pooled(logits: Tensor) -> Tensor:
    """The log of the mean distribution over identities, which are the last axis but one.

    Holding this in place neither keeps a gap nor closes it.
    """
    return torch.logsumexp(logits.float().log_softmax(-1), -2) - math.log(logits.shape[-2])
