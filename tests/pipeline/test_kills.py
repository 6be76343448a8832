"""Real signals at seeded random moments, and a disk that takes no more."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest
import torch

import farzi
from farzi.runtime.processes import environment
from farzi.workspace.store import local_store, open_experiment
from tests.pipeline.support import (
    assert_same_results,
    command,
    eventually,
    new_workspace,
    processes_in,
    snapshot_times,
)

pytestmark = pytest.mark.xdist_group("failures")

DVC, FARZI = ["dvc", "repro", "evaluate"], ["farzi", "run"]
WAYS = {
    "pre-empted": (DVC, os.killpg, signal.SIGKILL),
    "Ctrl-C": (DVC, os.killpg, signal.SIGINT),
    "farzi killed": (FARZI, os.kill, signal.SIGKILL),
    "dvc killed": (DVC, os.kill, signal.SIGKILL),
    "farzi terminated": (FARZI, os.kill, signal.SIGTERM),
}


def interrupt(folder, way, moment):
    """Start a run, and stop it once `moment` returns. Returns its log; None if it ended first."""
    words, send, number = way
    with (folder.parent / "log").open("w+") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *words],
            cwd=folder,
            env=environment(),
            stdout=log,
            stderr=log,
            start_new_session=True,
            # A shell's background jobs ignore Ctrl-C, and DVC would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
        )
        try:
            moment(process)
        finally:
            with suppress(ProcessLookupError):
                send(process.pid, number)
            process.wait(60)
        eventually(lambda: not processes_in(folder), 30)
        log.seek(0)
        return log.read() if process.returncode else None


def after_a_save(workspace, stage, delay):
    before = snapshot_times(workspace, stage)

    def moment(process):
        eventually(lambda: snapshot_times(workspace, stage) - before or process.poll() is not None)
        time.sleep(delay)

    return moment


def assert_recovered(workspace, unbroken):
    assert_same_results(workspace, unbroken)
    client, experiment = open_experiment(workspace, local_store(workspace))
    statuses = {run.info.status for run in client.search_runs([experiment])}
    assert {"KILLED", "FINISHED"} <= statuses <= {"KILLED", "FINISHED", "FAILED"}


@pytest.mark.slow
def test_a_kill_in_each_stage_changes_no_tensor(tmp_path, longer, unbroken):
    workspace, chance, logs = new_workspace(tmp_path / "w", longer), random.Random(0), []
    for stage, way in zip(["teachers", "distill", "evaluate"], WAYS.values(), strict=False):
        logs.append(
            interrupt(workspace.root, way, after_a_save(workspace, stage, chance.random() / 2))
        )
        assert f"  {stage}:" not in (workspace.root / "dvc.lock").read_text().split("\n")
    logs.append(command(workspace, *DVC))
    assert [log.count("going on from the saved state") for log in logs] == [0, 1, 1, 1]
    assert_recovered(workspace, unbroken)


@pytest.mark.slow
def test_a_run_whose_stage_is_killed_asks_to_be_run_again(tmp_path, longer):
    workspace = new_workspace(tmp_path, {**longer, "teachers.models": [{"name": "doomed:make"}]})
    (tmp_path / "doomed.py").write_text("import os\ndef make(tokens): os.kill(os.getpid(), 9)\n")
    command(workspace, *FARZI, status=75)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_ten_kills_change_no_tensor(tmp_path, longer, unbroken, seed):
    """Some fall while a job trains, and some while DVC, MLflow or the workers start."""
    workspace = new_workspace(tmp_path / "w", {**longer, "runtime.workers": 1 + seed})
    chance = random.Random(seed)
    plan = [
        None,
        "teachers",
        "teachers",
        None,
        "distill",
        "distill",
        None,
        "distill",
        None,
        "evaluate",
    ]
    for stage in plan:
        delay = chance.random()
        moment = (
            after_a_save(workspace, stage, delay / 5)
            if stage
            else lambda _, d=delay: time.sleep(1 + 5 * d)
        )
        assert interrupt(workspace.root, WAYS[chance.choice([*WAYS])], moment) is not None
    command(workspace, *DVC)
    assert_recovered(workspace, unbroken)


@pytest.mark.slow
def test_a_second_dvc_repro_is_refused_while_the_first_goes_on(tmp_path, longer):
    workspace = new_workspace(tmp_path / "w", {**longer, "teachers.recipe.steps": 10**6})

    def moment(process):
        after_a_save(workspace, "teachers", 0)(process)
        assert "busy" in command(workspace, *DVC, status=255)
        after_a_save(workspace, "teachers", 0)(process)
        assert process.poll() is None

    interrupt(workspace.root, WAYS["Ctrl-C"], moment)


def test_the_distill_command_outlasts_a_full_disk_and_a_kill(tmp_path, log_file, empty_cache):
    folder = tmp_path / "w"
    folder.mkdir()
    words = ["farzi", "distill", log_file, "--size", "4x10", "--teacher-count", "1"]
    words += ["--teacher-steps", "60", "--outer-steps", "8", "--out", "s.safetensors"]
    words = [*map(str, words)]
    one_thread = environment({"OMP_NUM_THREADS": "1"})
    options = {"cwd": folder, "env": one_thread, "text": True, "capture_output": True}
    full = subprocess.run(
        [sys.executable, "-B", "-m", *words],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        check=False,
        **options,
    )
    assert (full.returncode, "Cannot write" in full.stderr) == (2, True), full.stderr
    assert not [*folder.iterdir()]

    with subprocess.Popen([sys.executable, "-m", *words], cwd=folder, env=one_thread) as process:
        (saved,) = eventually(lambda: [*empty_cache.parent.glob("snapshots/*/[!.]*")])
        process.kill()
    assert not (folder / "s.safetensors").exists()
    reported = []
    settings = {"teacher_count": 1, "teacher_steps": 60, "refinement": farzi.Refinement(8)}
    whole = farzi.distill(log_file, "4x10", **settings)
    farzi.distill(
        log_file,
        "4x10",
        method="farzi",
        snapshots=saved.parent,
        progress=reported.append,
        **settings,
    )
    assert min(reported) > 0.5  # The teacher is not trained again.
    subprocess.run([sys.executable, "-m", *words], check=True, **options)
    assert torch.equal(farzi.load_summary(folder / "s.safetensors").latent, whole.latent)
    assert [path.name for path in folder.iterdir()] == ["s.safetensors"]
