"""Installing the committed code outside the checkout. The slow tests need a package index."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from farzi.runtime.processes import process_group
from farzi.workspace.servers import free_port
from tests.pipeline.support import eventually, new_settings

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "pip", "install", "--quiet"]

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")


def run(*words, **options):
    options.update(capture_output=True, text=True)
    result = subprocess.run([*map(str, words)], check=False, **options)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-6000:]
    return result.stdout + result.stderr


def lowest(needs):
    return [re.sub(r">=([\d.]+).*", r"==\1", need) for need in needs]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run("git", "clone", ROOT, folder / "source")
    options = ["--no-deps", "--no-build-isolation", "--wheel-dir", folder]
    run(sys.executable, "-m", "pip", "wheel", *options, folder / "source")
    return next(folder.glob("*.whl"))


def test_the_wheel_is_one_package_with_all_its_files(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    source = wheel.parent / "source" / "src"
    wanted = {
        str(Path(folder, name).relative_to(source))
        for folder, _, files in os.walk(source / "farzi", followlinks=True)
        for name in files
    }
    assert {"farzi/flows/sweep.py", "farzi/template/dvc.yaml"} < wanted
    assert {name for name in names if ".dist-info/" not in name} == wanted


class Environment:
    def __init__(self, folder):
        run(sys.executable, "-m", "venv", folder / "venv")
        self.folder, self.python = folder, folder / "venv" / "bin" / "python"
        kept = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        self.variables = {**kept, "PATH": f"{self.python.parent}{os.pathsep}{os.defpath}"}

    def install(self, *words):
        run(*UV, "--python", self.python, *words)

    def use(self, log_file):
        """Distil a file, then run a new workspace with DVC and through a deployment."""
        work, port = self.folder / "work", free_port()
        run("farzi", "init", work, env=self.variables)
        options = {"cwd": work, "env": self.variables}
        run("farzi", "distill", log_file, "--size", "4x10", "--outer-steps", 2, **options)
        assert (work / "summary.safetensors").exists()
        new_settings(work, {"ingest.source": str(log_file), "runtime.workers": 1})
        assert "Report: " in run("dvc", "repro", **options)
        assert "Warning" not in (
            log := run("dvc", "repro", "--force", "-s", "report", **options)
        ), log
        log = self.folder / "serve.log"
        with (
            log.open("w") as out,
            process_group(["farzi", "serve", "--port", str(port)], stderr=out, **options) as server,
        ):
            eventually(lambda: "Prefect is at" in log.read_text() or server.poll() is not None)
            options["env"] = {**self.variables, "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
            options["env"]["PREFECT_HOME"] = str(self.folder / "client")
            run(
                "prefect",
                "deployment",
                "run",
                "farzi/pipeline",
                "-p",
                "name=x",
                "--watch",
                **options,
            )
        assert (work / "runs/x/reports/report.html").exists()


@pytest.mark.slow
def test_from_a_git_url_with_the_newest_dependencies(tmp_path, log_file):
    environment = Environment(tmp_path)
    run("sh", ROOT / "scripts" / "install-torch.sh", environment.python)
    environment.install(f"farzi @ git+{ROOT.as_uri()}")
    environment.use(log_file)


@pytest.mark.slow
def test_from_a_wheel_with_every_dependency_at_its_lower_bound(tmp_path, wheel, log_file):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    environment = Environment(tmp_path)
    needs = lowest(project["dependencies"] + extras["tokenizers"])
    environment.install(wheel, *needs, "pytest", "pytest-xdist", "hypothesis")
    for name in ("tests", "benchmarks", "examples", "docs", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    tests, language = ["pytest", "-q", "--tb=short"], "tests/test_language_models.py"
    options = {"cwd": tmp_path, "env": environment.variables}
    run(*tests, "--ignore=tests/pipeline", f"--ignore={language}", **options)
    environment.use(log_file)
    environment.install(*lowest(extras["hf"]), "accelerate")  # It needs newer tokenizers.
    run(*tests, language, **options)
