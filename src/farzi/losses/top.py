"""The cross-entropy against a target's likeliest tokens, with all the others as one more class."""

import torch
from torch import Tensor


def top_cross_entropies(logits: Tensor, tokens: Tensor, probabilities: Tensor) -> Tensor:
    """Return the loss at each position of `logits` (..., vocabulary).

    `tokens` and `probabilities` are (..., top). What the probabilities leave of 1 is the target for
    all the other tokens together, so a model keeps its own opinion of which of those is likelier.
    """
    others = logits.scatter(-1, tokens, -torch.inf).logsumexp(dim=-1, keepdim=True)
    classes = torch.cat([logits.gather(-1, tokens), others], dim=-1).log_softmax(dim=-1)
    rest = (1 - probabilities.sum(dim=-1, keepdim=True)).clamp(min=0)
    return -(torch.cat([probabilities, rest], dim=-1) * classes.clamp(min=-1e4)).sum(dim=-1)
