"""`params.yaml`, the presets, and what the stages depend on."""

import shutil
from pathlib import Path

import pytest

from farzi import FarziError, Reading
from farzi.config.plans import plans_of, variant_of
from farzi.config.tree import Config
from farzi.runtime.settings import merged
from farzi.workspace import fingerprints as fingerprint
from farzi.workspace.layout import Workspace
from farzi.workspace.parameters import config_of, load_config, read_yaml

ROOT = Workspace(Path(__file__).parents[2])


def changed(**changes):
    return config_of(merged(read_yaml(ROOT.parameters), changes), "params.yaml")


def test_params_yaml_shows_the_defaults_of_the_code():
    shipped = load_config(ROOT.parameters)
    lists = {
        "distill": {"summaries": shipped.distill.summaries},
        "evaluate": {"students": shipped.evaluate.students},
    }
    assert Config.of(lists) == shipped


@pytest.mark.parametrize("preset", sorted(path.stem for path in (ROOT.root / "presets").iterdir()))
def test_every_preset_is_valid(preset):
    assert ROOT.derive(preset, {}).workspace.root == ROOT.root / "runs" / preset


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("distill.rnak", 8, r"distill\.rnak is not a setting\. Did you mean distill.rank"),
        (
            "distill.refinement.setps",
            8,
            r"distill\.refinement\.setps .* Did you mean distill.refinement.steps",
        ),
        ("teachers.rank", 8, r"teachers\.rank is not a setting\. Did you mean distill.rank"),
        (
            "distill.recipe.schedule",
            "linear",
            r"distill\.recipe\.schedule must be .*short.*'linear'",
        ),
        ("teachers.recipe.lr", -1, r"teachers\.recipe\.lr must be above 0"),
        ("teachers.count", "many", r"teachers\.count must be a whole number.*'many'"),
        ("evaluate.students", [{"name": "lstm"}], r"evaluate\.students\.0: Unknown model 'lstm'"),
        ("evaluate.students.0.width", 8, "students is a list"),
        (
            "distill.summaries",
            [{"method": "farzi", "sizes": ["big"]}],
            r"summaries\.0: .*50x50",
        ),
        (
            "distill.summaries",
            [{"method": "farzi", "sizes": ["2x2"], "rnak": 2}],
            r"summaries\.0\.rnak",
        ),
        (
            "distill.summaries",
            [{"method": "farzi", "sizes": ["2x2"], "teachers": ["fmlp"]}],
            "list the models there",
        ),
        (
            "distill.summaries",
            [{"method": "farzi", "sizes": ["2x2"], "teacher_count": 9}],
            "only 4",
        ),
    ],
)
def test_a_wrong_setting_is_named(key, value, message):
    with pytest.raises(FarziError, match=message):
        changed(**{key: value})


def test_the_shapes_of_logs_can_be_set():
    reading = {"item": "events.aid", "time": "day+events.ts", "list_separator": "space"}
    assert changed(**{"ingest.reading": reading}).ingest.reading == Reading(**reading)


def test_entries_expand_to_plans_that_share_their_starts():
    entries = [
        {"method": "farzi", "sizes": ["4x8"], "seeds": [0, 1]},
        {"method": "farzi", "sizes": ["4x8"], "refinement": {"window": 3}},
        {"method": "soft-label", "sizes": ["4x8"], "rank": 8, "teacher_count": 1},
    ]
    config, names = changed(**{"distill.summaries": entries}), ["sasrec"] * 2
    plans = [
        (p.settings.method, p.settings.seed, variant_of(p, config, names))
        for p in dict.fromkeys(x for y in plans_of(config.distill, names) for x in (y.start, y))
    ]
    assert plans == [
        ("tied-start", 0, ""),
        ("farzi", 0, ""),
        ("tied-start", 1, ""),
        ("farzi", 1, ""),
        ("farzi", 0, "window=3"),
        ("soft-label", 0, "rank=8 teachers=1"),
    ]


@pytest.mark.parametrize(
    ("module", "addition", "stages"),
    [
        ("evaluation/baselines.py", "x = 1", {"evaluate"}),
        ("losses/kernels.py", "x = 1", {"teachers", "distill", "evaluate", "report"}),
        ("training/loop.py", "x = 1", {"teachers", "distill", "evaluate"}),
        ("research/ridge/algebra.py", "x = 1", set()),
        ("research/collapse.py", "x = 1", {"evaluate"}),
        ("data/readers/formats.py", "x = 1", {"ingest"}),
        ("report/page.html", "x", {"report"}),
        ("losses/kernels.py", '# A comment.\n"""A docstring."""', set()),
    ],
)
def test_a_change_of_code_reaches_only_the_stages_that_run_it(
    tmp_path, monkeypatch, module, addition, stages
):
    def fingerprints():
        return {
            stage: fingerprint.fingerprint(ROOT, changed(), stage) for stage in fingerprint.STAGES
        }

    before = fingerprints()
    shutil.copytree(
        fingerprint._PACKAGE, tmp_path / "farzi", ignore=shutil.ignore_patterns("__pycache__")
    )
    with (tmp_path / "farzi" / module).open("a") as file:
        file.write(f"{addition}\n")
    monkeypatch.setattr(fingerprint, "_PACKAGE", tmp_path / "farzi")
    assert {stage for stage, text in fingerprints().items() if text != before[stage]} == stages


def test_a_change_of_the_users_file_reaches_ingest(tmp_path):
    parameters, texts = changed(**{"ingest.source": "log.csv"}), set()
    for content in ("u,A\n", "u,B\n"):
        (tmp_path / "log.csv").write_text(content)
        texts.add(fingerprint.fingerprint(Workspace(tmp_path), parameters, "ingest"))
    assert len(texts) == 2


def test_an_entry_can_choose_only_among_the_listed_teachers():
    entry = {"method": "farzi", "sizes": ["2x2"], "teachers": ["fmlp"]}
    with pytest.raises(FarziError, match="has only"):
        changed(**{"teachers.models": [{"name": "sasrec"}], "distill.summaries": [entry]})
