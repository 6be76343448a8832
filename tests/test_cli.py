"""The commands that need no workspace."""

import dataclasses
import json
import subprocess
import sys

import pytest
import torch
from typer.testing import CliRunner

import farzi
from farzi.cli.main import app
from farzi.scoring.metrics import LANGUAGE, RANKING

QUICK = ["--teacher-count", 1, "--teacher-steps", 40, "--outer-steps", 2, "--workers", 1]


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


def output_of(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def summary_file(log_file, tmp_path_factory):
    path = tmp_path_factory.mktemp("summary") / "s.safetensors"
    written = output_of("distill", log_file, "--size", "10x10", "--out", path, *QUICK)
    assert (written["size"], written["bytes"]) == ("10x10", path.stat().st_size)
    return path


def test_a_summary_trains_a_student_nearly_as_well_as_the_data(summary_file, log_file):
    result = output_of(
        "evaluate", summary_file, "--data", log_file, "--student", "fmlp", "--workers", 1
    )
    assert (
        [*result["metrics"]] == [*result["full_data"]] == [*result["recipe_metrics"]] == [*RANKING]
    )
    assert (
        result["metrics"]["hr_at_10"] > 0.8 * result["full_data"]["hr_at_10"] > 70
    )  # Chance is 20.


def test_a_seed_fixes_the_summary(summary_file, log_file, tmp_path):
    for seed in (0, 1):
        output_of(
            "distill", log_file, "--size", "10x10", "--out", tmp_path / "s", "--seed", seed, *QUICK
        )
        latents = (farzi.load_summary(path).latent for path in (summary_file, tmp_path / "s"))
        assert torch.equal(*latents) == (seed == 0)


def test_text(tmp_path):
    text, out = tmp_path / "story.txt", tmp_path / "s"
    text.write_text("the cat sat on the mat\nthe dog barked\nthen the dog sat down\n" * 20)
    output_of("distill", text, "--size", "6x8", "--out", out, "--precision", "float16", *QUICK)
    result = output_of("evaluate", out, "--data", text, "--workers", 1)
    assert ([*result["metrics"]], result["masked"], result["split"]) == ([*LANGUAGE], False, "user")
    assert result["metrics"]["perplexity"] < 5  # Chance is 10.


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda log: log.replace("\nu", "\nv").replace(",i", ",new").replace("newtem", "item"),
            "vocabularies differ",
        ),
        (lambda log: log + "u0,i1,1800000000\n", "may have been trained on"),
    ],
)
def test_a_summary_refuses_other_data(summary_file, log_file, tmp_path, change, message):
    (tmp_path / "other.csv").write_text(change(log_file.read_text()))
    result = run("evaluate", summary_file, "--data", tmp_path / "other.csv")
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_inspect(log_file):
    facts = output_of("inspect", log_file)
    assert (facts["sequences"], facts["vocabulary"], facts["time"]) == (120, 60, "time")
    lines = [
        json.loads(line) for line in run("inspect", log_file, "--sequences").stdout.splitlines()
    ]
    assert (lines[0]["id"], sum(len(line["tokens"]) for line in lines)) == ("u0", facts["events"])
    assert output_of("inspect", log_file, "--user", "item", "--item", "1")["sequences"] == 60
    assert "sequences     120" in run("inspect", log_file).stdout


def test_inspect_counts_every_row(tmp_path):
    path = tmp_path / "log.tsv"
    path.write_text("who\tseen\tday\tstep\nu\tC\t1\t10\nu\tA/B\t1\t9\nu\tD\tsoon\t1\n")
    options = "--user", "who", "--item", "seen", "--time", "day+step", "--list-separator", "/"
    shown = run("inspect", path, *options, "--skip-bad-rows")
    assert "u: A B C" in shown.stdout
    facts = output_of("inspect", path, *options, "--skip-bad-rows")
    assert facts["dropped_rows"] == {"a header": 1, "an unreadable time": 1}


def test_ids_cannot_steer_the_terminal_or_run_in_a_spreadsheet(summary, tmp_path):
    (tmp_path / "log.csv").write_text("user,item,time\nu\x1b[2J,\x1b]0;x\x07,1\nu,B,\x1b[1m\n")
    for options in [], ["--skip-bad-rows"], ["--skip-bad-rows", "--sequences"]:
        shown = run("inspect", tmp_path / "log.csv", *options)
        assert "1b" in shown.output
        assert not {"\x1b", "\x07"} & set(shown.output)
    ids = ["=1+1", *summary.vocabulary[1:]]
    farzi.save_summary(dataclasses.replace(summary, vocabulary=ids), tmp_path / "s")
    exported = run("export", tmp_path / "s", "--out", tmp_path / "rows.csv")
    assert "Warning: " in exported.stderr
    assert "as '=1+1," in exported.stderr


def test_scaling(tmp_path):
    (tmp_path / "p.csv").write_text(
        "size,loss\n" + "".join(f"{n},{2 + 8 / n**0.5}\n" for n in (4, 16, 64, 256, 1024))
    )
    law = output_of("scaling", tmp_path / "p.csv")
    assert [law[name] for name in ("E", "B", "beta")] == pytest.approx([2, 8, 0.5], rel=1e-3)
    assert "held out" in run("scaling", tmp_path / "p.csv", "--target-loss", 1).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("distill missing.csv", "missing.csv does not exist"),
        ("distill LOG --size fifty", "like 50x50"),
        ("distill LOG --size 100000x1000", "limit"),
        ("distill LOG --out LOG", "is an input"),
        ("distill LOG --teacher lstm", "sasrec"),
        ("distill LOG --device cuda:99", "not available"),
        ("distill LOG --item sku", "no single column 'sku'"),
        ("evaluate LOG --data LOG", "not a summary"),
        ("scaling LOG", "size,loss"),
        ("run", "farzi init"),
    ],
)
def test_a_mistake_exits_2_with_one_message(log_file, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = run(*(log_file if word == "LOG" else word for word in arguments.split()))
    assert (result.exit_code, result.stdout, result.stderr.count("Error: ")) == (2, "", 1)
    assert message in result.stderr
    assert not [*tmp_path.iterdir()]


def test_light_commands_import_nothing_heavy():
    code = "import sys, farzi.cli.main; print({'torch', 'mlflow', 'prefect'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_every_public_name_exists():
    assert all(callable(getattr(farzi, name)) for name in farzi.__all__)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("distill logs --out logs/a.csv", "exists, and is not a summary"),
        ("distill ~/logs/a.csv --out logs/a.csv", "is an input"),
        ("distill logs/a.csv --out ~/logs/a.csv", "is an input"),
        ("distill logs --out notes.csv", "exists, and is not a summary"),
        ("distill logs --out logs/summary", "would be read as data"),
        ("export SUMMARY --out notes.csv", "not an earlier export"),
        ("export SUMMARY --out logs/a.csv", "not an earlier export"),
        ("ridge mnist --out notes.csv", "not a distilled set"),
    ],
)
def test_out_replaces_no_file_but_an_earlier_output(
    summary_file, log_file, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "logs").mkdir()
    files = {tmp_path / "logs" / "a.csv": log_file.read_text(), tmp_path / "notes.csv": "mine"}
    for path, text in files.items():
        path.write_text(text)
    result = run(*arguments.replace("SUMMARY", str(summary_file)).split())
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert {path: path.read_text() for path in tmp_path.rglob("*.*")} == files


def test_a_summary_in_the_inputs_folder_is_not_read_as_data(log_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clicks.csv").write_text(log_file.read_text())
    for _ in range(2):
        output_of("distill", ".", "--size", "4x8", *QUICK)
    assert output_of("inspect", ".")["events"] == output_of("inspect", log_file)["events"]


def test_evaluations_that_differ_share_no_folder_of_snapshots(summary_file, log_file, monkeypatch):
    folders = []
    monkeypatch.setattr(
        farzi, "evaluate", lambda *_, snapshots, **__: folders.append(snapshots), raising=False
    )
    for words in ([], ["--mask-seen"], ["--no-mask-seen"], ["--data", "more.csv"], []):
        run("evaluate", summary_file, "--data", log_file, "--json", *words)
    assert (len(set(folders)), folders[0]) == (4, folders[-1])


def test_the_next_step_after_inspect_reads_the_file_in_the_same_way(log_file):
    options = "--time=none", "--month-first", "--no-skip-bad-rows"
    advice = run("inspect", log_file, *options).stderr.splitlines()[-1]
    assert advice.endswith(f"farzi distill {log_file} {' '.join(options)}")
