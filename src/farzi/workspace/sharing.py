"""Keeping raw events and teachers out of what `git add --all` and `dvc push` take."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ruamel.yaml import YAML

from farzi.runtime.console import say
from farzi.runtime.files import atomic

_OWN_FOLDERS = ["data", "reports", "runs", ".farzi", "dvc_plots"]
_PRIVATE = ["data/ingested", "data/cut", "data/baselines.parquet", "data/teachers"]


def ignore_in_git(root: Path, logs: Iterable[Path] = ()) -> None:
    """Add to `.gitignore` what it lacks: the pipeline's folders, and the logs under `root`."""
    path = root / ".gitignore"
    text = path.read_bytes() if path.exists() else b""
    known = {line.strip().rstrip(b"/*") for line in text.splitlines()}
    inside = {log.relative_to(root) for log in logs if root in log.parents}
    names = [log.as_posix() for log in inside if log.parts[0] not in [*_OWN_FOLDERS, ".."]]
    rules = [
        os.fsencode("/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", x)) for x in _OWN_FOLDERS + sorted(names)
    ]
    if missing := [rule for rule in rules if rule not in known]:
        with atomic(path) as temporary:
            temporary.write_bytes(b"\n".join([*text.splitlines(), *missing, b""]))


def keep_from_remotes(root: Path) -> None:
    """Mark the private outputs in a `dvc.yaml` that an earlier release wrote."""
    path, yaml = root / "dvc.yaml", YAML()
    pipeline, changed = yaml.load(path), False
    for outs in (stage.get("outs", []) for stage in pipeline["stages"].values()):
        for place, out in enumerate(outs):
            if out in _PRIVATE:
                outs[place], changed = {out: {"push": False}}, True
    if changed:
        yaml.indent(sequence=4, offset=2)
        with atomic(path) as temporary:
            yaml.dump(pipeline, temporary)
        say("Set `push: false` in dvc.yaml for raw events and teachers, so they stay here.")
