"""The GPU path, as far as a machine without one can test it.

PyTorch's `meta` device holds no values, so reading one, which would make a GPU wait, is an error.
"""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import farzi
from farzi.jobs.pool import _own_card, share_cores
from farzi.losses.kernels import block_rows
from farzi.models.architecture import BUILT_IN
from farzi.runtime.devices import choose_device
from farzi.training.batches import RealBatches
from farzi.training.loop import Trainer
from tests.device_checks import checks_for, outer_step
from tests.support import model_of

META = torch.device("meta")


class OneDevice(TorchDispatchMode):
    """As strict as CUDA: an operation's tensors share a device, but for single numbers."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        devices = {tensor.device for tensor in tensors if tensor.dim()}
        assert len(devices) <= 1, f"{operation} mixes {devices}"
        return operation(*args, **(kwargs or {}))


CASES = [
    *((name, "tied", {}) for name in BUILT_IN),
    ("sasrec", "labelled", {"batch_events": 10}),
    ("sasrec", "tied", {"batch_events": 10, "candidates": 8}),
]


@pytest.mark.parametrize(("name", "form", "changes"), CASES)
def test_an_outer_step_stays_on_its_device_and_reads_no_value(dataset, name, form, changes):
    step = outer_step(dataset, META, name, form, **changes)
    with OneDevice():
        assert {gradient.device for gradient in step()} == {META}


@pytest.mark.parametrize("changes", [{}, {"candidates": 8}])
def test_the_plain_loop_stays_on_its_device_and_reads_no_value(dataset, changes):
    recipe = replace(farzi.Recipe(batch_events=100, context=5), **changes)
    model = model_of("sasrec", dataset.vocabulary_size, 5, device=META)
    trainer = Trainer(model, RealBatches(dataset, recipe, META), recipe, 0)
    with OneDevice():
        trainer.train(2)
    assert {weight.grad.device for weight in model.trainable().values()} == {META}


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda array, device: torch.from_numpy(array), AssertionError, "mixes"),
        (lambda array, device: torch.ones((), device=device).item(), RuntimeError, "meta"),
    ],
)
def test_that_check_catches_a_batch_left_on_the_host_and_a_wait(
    dataset, monkeypatch, fault, error, message
):
    step = outer_step(dataset, META, "sasrec", "labelled", batch_events=10)
    monkeypatch.setattr("farzi.training.batches.to_device", fault)
    with OneDevice(), pytest.raises(error, match=message):
        step()


@pytest.mark.gpu
@pytest.mark.parametrize("name", checks_for(torch.device("cuda")))
def test_on_a_gpu(name):
    checks_for(torch.device("cuda"))[name](torch.device("cuda"))


def test_the_gpu_command_runs_on_a_bare_host(tmp_path):
    blocked = "pydantic pandas pyarrow scipy rich typer joblib psutil matplotlib prefect dvc mlflow"
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked.split()})); "
        "from farzi.jobs.pool import Task, run_tasks; import farzi; farzi.train; "
        "assert run_tasks([Task(lambda progress: 1)] * 2, None, print, cards=2) == [1, 1]; "
        "import runpy; runpy.run_module('tests.device_checks', run_name='__main__'); "
        "import benchmarks.engine, benchmarks.gpu; benchmarks.gpu.main()"
    )
    subprocess.run([sys.executable, "-c", code, "--out", tmp_path / "out"], check=True)
    results = json.loads((tmp_path / "out").read_text())["results"]
    assert [*results] == ["teachers", "engine", "distillation", "defaults", "paper"]
    assert results["paper"]["check_steps"] == [0, 1, 2]
    assert results["distillation"]["ndcg_at_100"] > 40


def test_each_job_takes_a_card_of_its_own(tmp_path, monkeypatch):
    chosen, board = [], tmp_path / "board"
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    with _own_card(board, 2):
        with _own_card(board, 2):
            pass
        with _own_card(board, 2), _own_card(board, 2):
            assert chosen == [0, 1, 1, 0]
    assert share_cores(None, None, cards=2)[0] == 2


def fake(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return folder / name


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a PyTorch that can use no GPU")
@pytest.mark.parametrize(("build", "why"), [(None, "built without CUDA"), ("13.0", "too old")])
def test_a_card_that_cannot_be_used_is_named_with_the_reason(tmp_path, monkeypatch, build, why):
    def too_old(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old. Please update it.")

    fake(tmp_path, "nvidia-smi", "echo Tesla T4")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", too_old)
    with pytest.warns(UserWarning, match=f"not on the Tesla T4: .*{why}"):
        assert choose_device().type == "cpu"
    with pytest.raises(farzi.FarziError, match=why):
        choose_device("cuda")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has several builds")
@pytest.mark.parametrize(
    ("driver", "capability", "build"),
    [
        ("580.65.06", "9.0", ""),
        ("580.65.06", "7.0", "cu126"),
        ("570.86.10", "12.0", "cu128"),
        ("535.54.03", "8.0", "cu126"),
        ("470.57.02", "7.5", "--no-index"),
        ("NVIDIA-SMI has failed", "", "--no-index"),
    ],
)
def test_the_install_takes_a_build_that_the_driver_runs(tmp_path, driver, capability, build):
    fake(
        tmp_path, "nvidia-smi", f"case $1 in *driver*) echo {driver};; *) echo {capability};; esac"
    )
    python = fake(tmp_path, "python", '[ $3 = install ] && echo "$@"')
    script = Path(__file__).parents[2] / "scripts" / "install-torch.sh"
    variables = {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
    done = subprocess.run(["sh", script, python], env=variables, capture_output=True, check=True)
    assert (build.encode() in done.stdout, bool(done.stdout)) == (True, bool(build))


def test_blocks_suit_the_device():
    assert block_rows(1682, torch.device("cpu")) * 1682 * 4 < 2**21
    assert block_rows(1682, torch.device("cuda")) > 10_000


@pytest.mark.parametrize(
    "exhaust",
    [
        lambda: torch.empty(2**50),
        lambda: bytearray(2**50),
        Mock(side_effect=RuntimeError("CUDA error: out of memory")),
        Mock(side_effect=RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling")),
    ],
)
def test_running_out_of_memory_in_a_training_names_a_setting(summary, exhaust):
    class Greedy(torch.nn.Embedding):
        def forward(self, tokens):
            if len(tokens) > 3:  # It passes the trial on a tiny batch.
                exhaust()
            return super().forward(tokens)

    with pytest.raises(farzi.FarziError, match=r"Out of memory.*batch_events"):
        farzi.train(Greedy(60, 60), summary)


def test_devices_by_name():
    assert choose_device().type == ("cuda" if torch.cuda.is_available() else "cpu")
    for name, message in (("tpu", "Unknown device"), ("cuda:99", "not available")):
        with pytest.raises(farzi.FarziError, match=message):
            choose_device(name)
