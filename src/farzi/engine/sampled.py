"""A sampled head, for vocabularies too large to score in full at every step.

Each step scores a few candidate tokens, drawn without replacement by priority sampling. Adding
`-log(chance of being drawn)` to their logits makes the sum of their exponentials an unbiased
estimate of the sum over the whole vocabulary.
"""

import torch
from torch import Tensor

from farzi.engine.head import cross_entropy


def draw_candidates(frequency: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`count` distinct tokens, favouring frequent ones, and the correction for each one's logit."""
    priorities, tokens = (frequency / (1 - torch.rand_like(frequency))).topk(count + 1)
    tokens = tokens[:count]
    return tokens, -(frequency[tokens] / priorities[count]).clamp(max=1).log()


def sampled_token_loss(
    hidden: Tensor,
    embedding: Tensor,
    targets: Tensor,
    weight: Tensor,
    candidates: Tensor,
    correction: Tensor,
) -> Tensor:
    """Estimate `cross_entropy` for token targets (rows,). Each target is always scored."""
    rows = embedding.index_select(0, torch.cat([targets, candidates]))
    matched = (hidden * rows[: len(targets)]).sum(dim=-1)
    logits = torch.addmm(correction, hidden, rows[len(targets) :].T)
    others = logits.masked_fill(candidates == targets[:, None], -1e4).logsumexp(dim=-1)
    return (torch.nn.functional.softplus(others - matched) * weight).sum()


def sampled_distribution_loss(
    hidden: Tensor, embedding: Tensor, targets: Tensor, weight: Tensor, correction: Tensor
) -> Tensor:
    """Estimate `cross_entropy`, given the candidates' embeddings and their corrected targets."""
    hidden = torch.nn.functional.pad(hidden, (0, 1), value=1.0)
    embedding = torch.cat([embedding, correction[:, None]], dim=1)
    return cross_entropy(hidden, embedding, targets, weight)
