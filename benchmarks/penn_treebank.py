"""The summary of the `ptb-10k` preset, for students that are tuned on it and on its rivals.

    python -m benchmarks.penn_treebank [full] [summary] [equal-cost]

It takes many hours on two cores. Work is kept under `runs/defaults` and in journals beside the
records, so it can stop and go on. It then rewrites the table in docs/paper.md.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import farzi
from benchmarks.default_tables import mean, spread
from benchmarks.device_checks import runner_on
from benchmarks.logs import WORK, dataset_of
from benchmarks.machine import RESULTS, hardware, own_device
from benchmarks.pages import fill, markdown_table
from benchmarks.tuning import SAME_COST, Study, Trial, less_decay, longer, more_decay
from farzi import Architecture, Recipe, Summary
from farzi.experiments import comparison
from farzi.experiments.baselines import Subject, equal_cost_subject
from farzi.experiments.distillation import make_summaries
from farzi.experiments.plans import Students
from farzi.experiments.teaching import train_teachers
from farzi.experiments.tuning import Option
from farzi.models.factory import ModelFactory
from farzi.report.templates import in_bytes
from farzi.runtime.files import read_json, write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import Progress, silent
from farzi.runtime.snapshots import Cache
from farzi.tasks.support.parameters import Parameters, merged, read_yaml, validated
from farzi.tasks.support.plans import plan_summaries

_TEXT, _METRIC = "ptb-10k", "perplexity"
_SUBJECTS = "full", "summary", "equal-cost"
_RECORDS, _SUMMARY = RESULTS / "penn-treebank", WORK / f"{_TEXT}.safetensors"


@cache
def _preset() -> Parameters:
    files = (Path(__file__).parents[1] / x for x in ("params.yaml", f"presets/{_TEXT}.yaml"))
    return validated(merged(*map(read_yaml, files)), _TEXT)


def _students() -> list[Architecture]:
    return [entry.architecture for entry in _preset().evaluate.students]


def _record(student: Architecture, subject: str) -> Path:
    return _RECORDS / f"{student.name}-{subject}.json"


def distilled(preset: Parameters) -> Summary:
    """Make a summary as the pipeline does. The teachers are kept, as they take most of the time."""
    dataset, device, section = dataset_of(_TEXT), own_device(), preset.teachers
    runner = replace(runner_on(dataset, device), cache=Cache(WORK / "teachers"))
    recipe = section.recipe.for_data(dataset, None)
    make = partial(ModelFactory.of, corpus=dataset.corpus, context=recipe.context, device=device)
    models = [make(entry.architecture) for entry in section.models or ()]
    options = section.model_dump(exclude={"models", "recipe"})
    teachers = train_teachers(runner, models, recipe, masked=False, **options)
    plans = plan_summaries(preset.distill, [teacher.name for teacher in teachers])
    students = Students.choose(runner, None, recipe.context, default_teachers=False)
    ((made, _),) = make_summaries(runner, teachers, plans, False, students)
    return made


def summary() -> Summary:
    """Return the preset's summary. If it has to be made, what it is goes on record."""
    if not _SUMMARY.exists():
        made = distilled(_preset())
        WORK.mkdir(parents=True, exist_ok=True)
        farzi.save_summary(made, _SUMMARY)
        rules = comparison.score_rules(dataset_of(_TEXT), False)["test"]
        record = {
            **{key: made.provenance[key] for key in ("copied", "teachers_validation")},
            "size": str(made.size),
            "events": made.events,
            "bytes": _SUMMARY.stat().st_size,
            "source": {key: made.source[key] for key in ("events", "bytes")},
            "markov": rules["markov"].value(_METRIC),
            "machine": hardware(own_device()),
        }
        write_json(_RECORDS / "summary.json", record)
    return farzi.load_summary(_SUMMARY)


def _halved_batches(trial: Trial) -> Trial:
    return trial.changed(steps=2 * trial.recipe.steps, batch_events=trial.recipe.batch_events // 2)


def _short_schedule(trial: Trial) -> Trial:
    return trial.changed(schedule="short")


def _doubled_rate(trial: Trial) -> Trial:
    return trial.changed(lr=2 * trial.recipe.lr)


# These give the full data what the summary's stored recipe has.
_AS_ON_SUMMARY = _halved_batches, _short_schedule, _doubled_rate, _halved_batches
_MOVES = more_decay, less_decay, longer, *_AS_ON_SUMMARY


def _at_equal_cost(student: Architecture, full: Recipe) -> Sequence[Option]:
    """Return the ways to train on the full data at the cost that is on record for the summary."""
    own, size = read_json(_record(student, "summary")), _preset().distill.summaries[0].sizes[0]
    options, columns = [Option(None, Recipe(**own["recipe"]))], {"cost": own["cost"], "size": size}
    return equal_cost_subject(dataset_of(_TEXT), full, Subject("summary", options, columns)).options


def measure(student: Architecture, subject: str, progress: Progress = silent) -> None:
    """Tune and score a student on the `full` data, on the `summary`, or at `equal-cost`."""
    settings = _preset().evaluate.full_recipe
    assert settings
    full = settings.for_data(dataset_of(_TEXT), None)
    journal = _record(student, subject).with_suffix(".journal.json")
    study = partial(Study, _TEXT, student, journal=journal)
    if subject == "summary":
        made = summary()
        own = study([Option(made, made.recipe)], ())
        result = own.scored(own.lightly_dropped(own.tuned()))
    elif subject == "full":
        result = study([Option(None, full)], _MOVES).run()
    else:
        result = study(_at_equal_cost(student, full), SAME_COST).run()
    write_json(_record(student, subject), {**result, "trials": [*read_json(journal).values()]})
    journal.unlink()


def _row(student: Architecture) -> list[str]:
    """Return a student's cells, of which those stay empty whose records are missing."""
    paths = (_record(student, subject) for subject in _SUBJECTS)
    full, own, equal = (read_json(path) if path.exists() else None for path in paths)
    scores = [spread(each, _METRIC) if each else "Not measured" for each in (own, full, equal)]
    ratio = f"{mean(own, _METRIC) / mean(full, _METRIC):.3f}" if own and full else ""
    cost = f"{own['cost'] / full['cost']:.0%}" if own and full else ""
    return [f"`{student.name}`, width {student.width}", *scores[:2], ratio, cost, scores[2]]


def fill_page() -> None:
    """Rewrite the table and the sentence on the summary."""
    rows, made = [*map(_row, _students())], read_json(_RECORDS / "summary.json")
    header = ["Student", "On the summary", "On the full data", "Ratio", "Cost", "At equal cost"]
    source = made["source"]
    described = (
        f"The summary is {made['size']}, or {made['events'] / source['events']:.1%} of the tokens, "
        f"and {made['copied']:.1%} of its runs of eight are real. It takes "
        f"{in_bytes(made['bytes'])}, and the source's tokens {in_bytes(source['bytes'])}. Its "
        f"teachers have {made['teachers_validation'][_METRIC]:.1f} on validation text, and a "
        f"Markov chain has {made['markov']:.1f} on test text. The hardware was "
        f"{made['machine']}."
    )
    fill("paper.md", {"penn-treebank": f"{markdown_table(header, rows)}\n\n{described}"})


def main() -> None:
    """Measure what is not on record, and fill the page."""
    for subject in sys.argv[1:] or _SUBJECTS:
        missing = [each for each in _students() if not _record(each, subject).exists()]
        if missing and subject == "summary":
            summary()
        run_jobs([Job(partial(measure, each, subject)) for each in missing], None, silent)
    if (_RECORDS / "summary.json").exists():
        fill_page()


if __name__ == "__main__":
    main()
