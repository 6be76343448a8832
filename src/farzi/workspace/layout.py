"""A workspace: where the stages keep their files, and how to make one."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from ruamel.yaml import YAML

from farzi.data.sources import SOURCES
from farzi.errors import FarziError, PassingFault, require
from farzi.runtime.files import atomic, read_json, settings_digest, write_json, write_text
from farzi.runtime.settings import merged
from farzi.workspace.parameters import config_of, read_yaml
from farzi.workspace.sharing import ignore_in_git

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
        return self.root / "params.yaml"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def state(self) -> Path:
        """Return the folder for what DVC must not delete: snapshots, models and databases."""
        return self.root / ".farzi"

    @property
    def lasting_state(self) -> Path:
        """Return the home's state, also from the copy in which DVC runs a queued experiment."""
        root = self.home.root.resolve()
        copies = (folder for folder in root.parents if folder.match(".dvc/tmp/exps"))
        return Workspace(next((folder.parents[2] for folder in copies), root)).state

    @property
    def origin(self) -> dict[str, Any]:
        """Return the `home`, the `preset` and the `overrides` of a derived workspace."""
        path = self.state / "origin.json"
        return dict(read_json(path)) if path.exists() else {}

    @property
    def home(self) -> "Workspace":
        """Return the workspace that this one was derived from, or itself."""
        if "home" in self.origin:  # It is noted because `runs` may be a link to another disk.
            return Workspace((self.root / self.origin["home"]).resolve())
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

    @property
    def passing_fault(self) -> Path:
        """Return a file that is left by a stage which was killed, or asks to be run again."""
        return self.state / "try-again"

    @contextmanager
    def noting_passing_faults(self) -> Iterator[None]:
        """Leave `passing_fault` after such an end, since DVC does not pass a stage's status on."""
        self.passing_fault.touch()
        try:
            yield
        finally:
            if not isinstance(sys.exception(), PassingFault):
                self.passing_fault.unlink(missing_ok=True)

    @property
    def presets(self) -> list[str]:
        return sorted(path.stem for path in (self.root / "presets").glob("*.yaml"))

    def derive(
        self, preset: str | None, overrides: Mapping[str, Any], name: str | None = None
    ) -> "Derived":
        """Check the settings of a run with changes, and choose the place for its own workspace."""
        content = read_yaml(self.parameters)
        if preset:
            presets = self.presets
            require(preset in presets, f"There is no preset {preset!r}: choose from {presets}.")
            content = merged(content, read_yaml(self.root / "presets" / f"{preset}.yaml"))
        content = merged(content, overrides)
        config_of(content, "The settings of this run")
        if not (preset or overrides or name):
            return Derived(self, None)
        changed = settings_digest(overrides)[:8] if overrides else None
        name = name or "-".join(filter(None, [preset, changed]))
        require(
            re.fullmatch(r"\w[\w.-]*", name), f"The name {name!r} needs letters, digits, - or _."
        )
        root = self.root / _RUNS / name
        home = os.path.relpath(self.root.resolve(), root.resolve())
        origin = {"home": home, "preset": preset, "overrides": dict(overrides)}
        return Derived(Workspace(root), content, origin)


@dataclass(frozen=True)
class Derived:
    """The workspace of one run, which may still have to be laid out."""

    workspace: Workspace
    content: dict[str, Any] | None
    """This is its `params.yaml`, or None for a run in the user's own workspace."""
    origin: dict[str, Any] | None = None

    def create(self) -> None:
        """Lay out a workspace that shares its home's DVC cache, and so its finished stages."""
        if self.content is None:
            return
        from dvc.repo import Repo

        write_json(self.workspace.state / "origin.json", self.origin)
        root, home = self.workspace.root.resolve(), self.workspace.home.root
        require(
            (home / ".dvc").is_dir(),
            f"{home} has no .dvc folder: restore it, or make a workspace with `farzi init DIR`.",
        )
        with Repo(str(home)) as repo:
            folder = str(Path(repo.cache.local_cache_dir).resolve())
            if not (home / _RUNS).is_symlink():  # DVC would follow `..` from either end of a link.
                folder = os.path.relpath(folder, root / ".dvc")
            cache = {**repo.config["cache"], "dir": folder}
        lines = [
            f'    {key} = "{",".join(value) if isinstance(value, list) else value}"\n'
            for key, value in cache.items()
        ]
        shared = "".join(["    no_scm = true\n[cache]\n", *lines])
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
    template = _template()
    # `dvc.yaml` is written last, so that a try which failed halfway can be repeated.
    for name, text in template.items():
        path = root / name
        fits = name != "dvc.yaml" and path.is_file() and path.read_bytes() == text.encode()
        require(fits or not path.exists(), f"{path} exists already: choose another folder.")
    in_git = _in_git(root)
    files = {
        ".dvc/config": _DVC_CONFIG + ("" if in_git else "    no_scm = true\n"),
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
        ".dvcignore": f"/{_RUNS}/\n/.farzi/\n",
    }
    ignore_in_git(root)
    (root / ".dvc" / "cache").mkdir(0o700, parents=True, exist_ok=True)  # It will hold the events.
    for name, text in {**files, **template}.items():
        if not (root / name).exists():
            write_text(root / name, text)


def _template() -> dict[str, str]:
    folder = resources.files("farzi") / "template"
    presets = [f"presets/{path.name}" for path in (folder / "presets").iterdir()]
    names = [*presets, "params.yaml", "dvc.yaml"]
    return {name: (folder / name).read_text(encoding="utf-8") for name in names}


def _in_git(root: Path) -> bool:
    """Start a repository unless one above holds `root`. That also mends one which is half made."""
    if any((folder / ".git").exists() for folder in root.resolve().parents):
        return True
    if not shutil.which("git"):
        return (root / ".git").exists()
    started = subprocess.run(["git", "init", "--", root], capture_output=True, check=False)
    reason = started.stderr.decode(errors="replace").strip()
    require(not started.returncode, f"Cannot start a git repository in {root}: {reason}")
    return True
