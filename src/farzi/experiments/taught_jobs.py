"""Jobs that need trained teachers, and what their results depend on."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from farzi.experiments.runner import Work
from farzi.models.factory import ModelFactory
from farzi.runtime.jobs import Job
from farzi.runtime.tensorfiles import tensors_digest
from farzi.training.teachers import Teacher


class TaughtJobs:
    """Gives jobs their teachers, from one set. `masked` is how validation ranks."""

    def __init__(self, teachers: Sequence[Teacher], masked: bool, device: torch.device) -> None:
        self.teachers, self.masked, self._device = teachers, masked, device
        self._code = "".join(teacher.factory.user_code for teacher in teachers)
        self._digests = [
            [
                each.factory.digest,
                tensors_digest(each.trajectory.checkpoints[-1].values()),
                each.weight,
                masked,
            ]
            for each in teachers
        ]

    def work(
        self,
        job: Job[Any],
        settings: list[Any],
        numbers: Sequence[int],
        students: Sequence[ModelFactory] = (),
        checkpoints: bool = False,
    ) -> Work:
        """Return the work of a job that takes `teachers`, `students`, `masked` and `device`.

        It gets the teachers of these `numbers`, with only their best weights unless `checkpoints`.
        """
        teachers = [self.teachers[number] for number in numbers]
        if not checkpoints:
            teachers = [teacher.at_its_best() for teacher in teachers]
        run = partial(
            job.run, teachers=teachers, students=students, masked=self.masked, device=self._device
        )
        code = self._code + "".join(each.user_code for each in students)
        models = [each.digest for each in students], [self._digests[number] for number in numbers]
        return Work(job._replace(run=run, code=code), [*settings, *models])
