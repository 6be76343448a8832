"""Short ways to reach the library's parts from a test."""

from dataclasses import replace
from types import SimpleNamespace

from farzi.config.options import config_from
from farzi.config.plans import Plan
from farzi.config.sections import Runtime, Teachers
from farzi.config.tree import Config
from farzi.data.dataset import Corpus
from farzi.data.vocabulary import Vocabulary
from farzi.evaluation.students import Outcome, train_student
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor
from farzi.loading.models import load_model
from farzi.method import summarise
from farzi.refine.refinement import History
from farzi.runtime.devices import CPU
from farzi.runtime.progress import Stages, silent
from farzi.runtime.snapshots import Snapshot
from farzi.teachers.knowledge import Knowledge
from farzi.teachers.teaching import train_teachers


def ingested(data, reading, filters, split, notify, **where):
    from farzi.data.ingestion import ingest, open_source  # A bare GPU host has no readers.

    return ingest(open_source(data, reading, notify, **where), filters, split, notify)


def factory_of(source, vocabulary, context, numbering=None, device=CPU):
    """Without a vocabulary but its size, the ids are the tokens' own numbers, as text."""
    if isinstance(vocabulary, int):
        vocabulary = Vocabulary(map(str, range(vocabulary)))
    entry = config_from(student=source).distill.student
    env = SimpleNamespace(dataset=SimpleNamespace(corpus=Corpus([], vocabulary, None, None)))
    env.device = device
    return load_model(env, replace(entry, numbering=numbering), context)


def model_of(source, vocabulary, context, numbering=None, device=CPU):
    return factory_of(source, vocabulary, context, numbering).build(context, 0, device)


def executor_of(dataset, *, masked=True, device=CPU, snapshot=None, progress=silent):
    env = Environment(dataset, masked, device, snapshot=snapshot or Snapshot())
    return Executor(env, Runtime(workers=1), stages=Stages(progress))


def teachers_of(dataset, source, recipe, *, count=1, checks=2, **options):
    executor = executor_of(dataset, **options)
    executor.stages.expect(1.0, 1)
    model = factory_of(source, dataset.corpus.vocabulary, recipe.context, None, executor.env.device)
    settings = Teachers(count=count, checks=checks, slack=float("inf"))
    return train_teachers(executor, [model], recipe, settings)


def distilled(dataset, teachers, settings, **options):
    """Returns the summary of these teachers, and what happened in its refinement."""
    config = Config.of({"teachers": {"models": [{"name": teachers[0].name}]}})
    plan = Plan(settings, tuple(range(len(teachers))))
    knowledge = Knowledge.of(dataset, teachers)
    (draft,) = summarise(executor_of(dataset, **options), config, knowledge, [plan])
    return draft.summary, History(**draft.history)


def outcome_of_student(dataset, student, options, lr_scales=(1,), checks=1, collapse=None):
    env = Environment(dataset, True)
    return Outcome.from_tree(train_student(env, student, options, lr_scales, 0, checks, collapse))
