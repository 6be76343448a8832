"""Short ways to reach the library's parts from a test."""

from functools import partial

from farzi.data.dataset import Corpus
from farzi.data.vocabulary import Vocabulary
from farzi.experiments.runner import Runner
from farzi.experiments.teaching import train_teachers
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import CPU
from farzi.runtime.progress import silent
from farzi.runtime.snapshots import Snapshot


def factory_of(source, vocabulary, context, numbering=None):
    """The ids are the tokens' own numbers, as text."""
    corpus = Corpus([], Vocabulary(map(str, range(vocabulary))), None, None)
    return ModelFactory.of(source, corpus, context, numbering)


def model_of(source, vocabulary, context, numbering=None, device=CPU):
    return factory_of(source, vocabulary, context, numbering).build(context, 0, device)


def teachers_of(dataset, source, recipe, *, count=1, checks=2, snapshot=None, progress=silent):
    def execute(label, jobs):
        return [partial(job.run, dataset)(progress=progress) for job in jobs]

    runner = Runner(dataset, CPU, CPU, execute, print, snapshot or Snapshot(), None)
    model = ModelFactory.of(source, dataset.corpus, recipe.context)
    return train_teachers(runner, [model], recipe, count=count, seed=0, masked=True, checks=checks)
