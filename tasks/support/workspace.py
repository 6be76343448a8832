"""A workspace: where the stages keep their files, and how to make one."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from ruamel.yaml import YAML

from farzi.data.sources import SOURCES
from farzi.errors import FarziError, require
from farzi.runtime.files import atomic, settings_digest, write_text
from farzi.tasks.support.parameters import merged, read_yaml, validated

_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"
_RUNS = "runs"


@dataclass(frozen=True)
class Workspace:
    """The paths that `dvc.yaml` names, and Farzi's own state beside them."""

    root: Path

    def data(self, name: str) -> Path:
        """Return the path of a stage's output."""
        return self.root / "data" / name

    @property
    def parameters(self) -> Path:
        """Return the path of `params.yaml`."""
        return self.root / "params.yaml"

    @property
    def reports(self) -> Path:
        """Return the folder of the report."""
        return self.root / "reports"

    @property
    def state(self) -> Path:
        """Return the folder for what DVC must not delete: snapshots, models and databases."""
        return self.root / ".farzi"

    @property
    def home(self) -> "Workspace":
        """Return the workspace that this one was derived from, or itself."""
        derived = self.root.parent.name == _RUNS and (self.root.parents[1] / "dvc.yaml").exists()
        return Workspace(self.root.parents[1]) if derived else self

    def user_path(self, name: str) -> Path:
        """Resolve a path from the settings. A relative one starts from the home workspace."""
        return self.home.root / Path(name).expanduser()

    @contextmanager
    def held(self, purpose: str, patience: float = 0) -> Iterator[None]:
        """Hold this workspace's lock for `purpose`. A process that dies lets go of it."""
        self.state.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.state / f"{purpose}.lock")
        try:
            lock.acquire(timeout=patience)
        except Timeout:
            raise FarziError(
                f"Another run is using {self.root}. Wait for it, or give this run another name."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def derive(
        self, preset: str | None, overrides: Mapping[str, Any], name: str | None = None
    ) -> "Derived":
        """Check the settings of a run with changes, and choose the place for its own workspace."""
        content = read_yaml(self.parameters)
        if preset:
            presets = sorted(path.stem for path in (self.root / "presets").glob("*.yaml"))
            require(preset in presets, f"There is no preset {preset!r}: choose from {presets}.")
            content = merged(content, read_yaml(self.root / "presets" / f"{preset}.yaml"))
        content = merged(content, overrides)
        validated(content, "The settings of this run")
        if not (preset or overrides or name):
            return Derived(self, None)
        changed = settings_digest(overrides)[:8] if overrides else None
        name = name or "-".join(filter(None, [preset, changed]))
        require(
            re.fullmatch(r"\w[\w.-]*", name), f"The name {name!r} needs letters, digits, - or _."
        )
        return Derived(Workspace(self.root / _RUNS / name), content)


@dataclass(frozen=True)
class Derived:
    """The workspace of one run, which may still have to be laid out."""

    workspace: Workspace
    content: dict[str, Any] | None
    """This is its `params.yaml`, or None for a run in the user's own workspace."""

    def create(self) -> None:
        """Lay out a workspace that shares its home's DVC cache, and so its finished stages."""
        if self.content is None:
            return
        from dvc.repo import Repo

        root, home = self.workspace.root, self.workspace.home.root
        with Repo(str(home)) as repo:
            cache = Path(repo.cache.local_cache_dir)
        shared = (
            f'    no_scm = true\n[cache]\n    dir = "{os.path.relpath(cache, root / ".dvc")}"\n'
        )
        write_text(root / ".dvc" / "config", _DVC_CONFIG + shared)
        write_text(root / "dvc.yaml", (home / "dvc.yaml").read_text(encoding="utf-8"))
        with atomic(self.workspace.parameters) as temporary:
            YAML().dump(self.content, temporary)


def input_paths(workspace: Workspace, source: str | list[str], copy: str | None) -> list[Path]:
    """Return the user's files that `ingest` reads."""
    if isinstance(source, str) and source in SOURCES:
        names = [copy] if copy else []
    else:
        require(not copy, "ingest.path is for named sources. Give your own file as ingest.source.")
        names = [source] if isinstance(source, str) else source
    paths = [workspace.user_path(name) for name in names]
    for path in paths:
        key = "ingest.path" if copy else f"ingest.source is not one of {', '.join(SOURCES)}, and"
        require(path.exists(), f"{key} {path} does not exist.")
    return paths


def create_workspace(root: Path) -> None:
    """Make a folder in which `dvc repro` and the deployments run.

    Outside a git repository it starts one, as `dvc exp` and `dvc metrics diff` need it.
    """
    require(root.is_dir() or not root.exists(), f"{root} is a file: give a folder.")
    for name in ("dvc.yaml", "params.yaml", "presets"):
        require(not (root / name).exists(), f"{root / name} exists already: choose another folder.")
    in_git = any((folder / ".git").exists() for folder in (root.resolve(), *root.resolve().parents))
    if not in_git and shutil.which("git"):
        started = subprocess.run(["git", "init", "--", root], capture_output=True, check=False)
        in_git = not started.returncode
    files = {
        ".dvc/config": _DVC_CONFIG + ("" if in_git else "    no_scm = true\n"),
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
        ".dvcignore": f"/{_RUNS}/\n/.farzi/\n",
        ".gitignore": f"/data/\n/reports/\n/{_RUNS}/\n/.farzi/\n/dvc_plots/\n",
    }
    for name, text in files.items():
        if not (root / name).exists():
            write_text(root / name, text)
    with resources.as_file(resources.files("farzi")) as package:
        shutil.copytree(package / "template", root, dirs_exist_ok=True)
