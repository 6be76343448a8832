"""The paper's own starts: the tied form, whose inputs are distributions, and noise."""

import torch
from torch import Tensor

from farzi.config.distillation import Distillation
from farzi.distillation.inputs import write_inputs
from farzi.distillation.labels import as_product, factor, label, rank_of
from farzi.jobs.environment import Environment
from farzi.research.pairs import paired_factors
from farzi.summary.summary import Summary, fold, unfold
from farzi.summary.targets import FactoredTargets
from farzi.teachers.knowledge import Knowledge

_OWN_TOKEN_LOGIT = 1.5  # Added for the real token at each position of a long tied row.


def paper_start(
    env: Environment, knowledge: Knowledge, settings: Distillation, most_rank: int | None = None
) -> Summary:
    """Return the summary that refinement starts from, if it is tied or random."""
    teachers, size, tokens = knowledge.ensemble(env.device), settings.shape, None
    rank, most = rank_of(settings, most_rank)
    if settings.in_pairs:
        latent, decoder = paired_factors(env.dataset, knowledge, teachers, settings, rank, most)
    elif settings.form == "tied":
        rows = fold(
            write_inputs(env, knowledge, teachers, settings), settings.recipe.row_length(size)
        )
        hidden, embedding = as_product(teachers, rows, rank)
        states = unfold(_tied_states(hidden.view(*rows.shape, -1), embedding[rows]), size)
        latent, decoder = factor(states.flatten(0, 1), embedding, rank, most)
    else:
        tokens = write_inputs(env, knowledge, teachers, settings)
        latent, decoder, _ = vars(label(teachers, tokens, settings, most_rank)).values()
    latent = latent.reshape(*size, -1) * settings.temperature
    if settings.start == "random":
        rank = len(decoder) if rank == "auto" else rank
        generator = torch.Generator().manual_seed(settings.seed)
        latent = torch.randn(*size, rank, generator=generator)
        decoder = torch.randn(rank, len(knowledge.vocabulary), generator=generator) / rank**0.5
    targets = FactoredTargets(latent, decoder, settings.temperature)
    return Summary.of(
        tokens, targets, knowledge.vocabulary, settings.student_recipe(decoder.shape[1])
    )


def _tied_states(hidden: Tensor, own: Tensor) -> Tensor:
    """Return the prediction made before each position, leaning to the token that really came."""
    before = torch.cat([hidden[:, :1], hidden[:, :-1]], dim=1)
    return before + _OWN_TOKEN_LOGIT * own / own.square().sum(dim=-1, keepdim=True)
