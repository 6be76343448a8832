"""The teachers, as one predictor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from farzi.evaluation.examiner import Examiner
from farzi.evaluation.metrics import Scores
from farzi.models.reading import read_every_position
from farzi.training.fitting import Trajectory


class Ensemble:
    """The mean of the teachers' log-probabilities, each at its best checkpoint.

    Up to a constant for each position, that mean is `hidden @ embedding.T`, with the teachers'
    states and embeddings side by side. So it never has to be held as a dense matrix.
    """

    def __init__(self, teachers: Sequence[Trajectory]) -> None:
        self.teachers = teachers
        self._members = [
            (teacher.model(), teacher.checkpoints[teacher.best]) for teacher in teachers
        ]
        embeddings = [weights["embedding"] for _, weights in self._members]
        self.embedding = torch.cat(embeddings, dim=1) / len(teachers)  # (vocabulary, total width)

    def hidden(self, tokens: Tensor) -> Tensor:
        """The state after each of `tokens`, as (sequences, length, total width)."""
        return torch.cat([read_every_position(*member, tokens) for member in self._members], dim=-1)

    def score(self, examiner: Examiner) -> Scores:
        hidden = torch.cat([examiner.hidden(*member) for member in self._members], dim=-1)
        return examiner.score_factors(hidden, self.embedding)
