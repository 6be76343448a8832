"""Hashes of all that a stage's result depends on, beyond the outputs of earlier stages.

Each stage's fingerprint covers the modules that it can import, its settings with their defaults
filled in, the user's own models, and for `ingest` the input files. Comments, docstrings and layout
do not count.
"""

import ast
import hashlib
import sys
from functools import cache
from pathlib import Path

import farzi
from farzi.config.sections import ModelEntry
from farzi.config.tree import Config
from farzi.errors import require
from farzi.language.hub import without_prefix
from farzi.models.architecture import BUILT_IN, is_pretrained
from farzi.runtime.files import file_digest, files_under, settings_digest
from farzi.runtime.settings import as_tree
from farzi.workspace.layout import Workspace, input_paths

STAGES = ("ingest", "subsample", "teachers", "distill", "evaluate", "scaling", "report")
STAGES_WITH_JOBS = ("teachers", "distill", "evaluate")

_PACKAGE = Path(farzi.__file__).parent
_PLUMBING = {
    *("farzi.distillation.capacity", "farzi.jobs.pool", "farzi.runtime.console"),
    *(f"farzi.workspace.{name}" for name in ("layout", "publishing", "stage", "tracking")),
}
"""These decide how a stage runs, and not what it computes."""
_UPDATES = "farzi.loading.updates"  # It reaches the models' code, and runs for an update alone.
_PRIVATE = ["farzi.loading.private", "farzi.privacy.gate"]
_RESOURCES = {
    "farzi.report.templates": "report/base.html",
    "farzi.report.lineage": "report/lineage.html",
    "farzi.report.page": "report/page.html",
    "farzi.report.ridge": "report/ridge.html",
}
"""These are the files that each of these modules reads."""


def fingerprint(workspace: Workspace, config: Config, stage: str) -> str:
    """Return a line for each thing that a stage's result depends on, with its hash."""
    modules = imported_by(f"farzi.tasks.{stage}")
    if stage in STAGES_WITH_JOBS:  # Their data reaches them through the stage.
        modules |= imported_by("farzi.data.store")
    lazy = [_UPDATES] * bool(config.ingest.continues) + _PRIVATE * bool(config.ingest.epsilon)
    for name in lazy if stage == "ingest" else ():
        modules = modules.union([name], *map(imported_by, _parse(_path_of(name))[1]))
    parts = {name: _parse(_path_of(name))[0] for name in sorted(modules)}
    for name in sorted(modules & _RESOURCES.keys()):
        for path in sorted(_PACKAGE.glob(_RESOURCES[name])):
            parts[path.relative_to(_PACKAGE).as_posix()] = file_digest(path)
    parts["settings"] = settings_digest(as_tree(getattr(config, stage)))
    if stage == "report" and config.report.titles:
        titles = workspace.user_path(config.report.titles)
        require(titles.is_file(), f"report.titles: {titles} is not a file.")
        parts["titles"] = file_digest(titles)
    if stage == "ingest":
        paths = input_paths(workspace, config.ingest.source, config.ingest.path)
        parts["input"] = _files_digest(paths)
        files = (
            config.ingest.reading.exclude_users,
            config.ingest.continues,
            config.ingest.catalogue,
        )
        for name in (each for each in files if isinstance(each, str)):
            parts["input"] = settings_digest(
                [parts["input"], _files_digest([workspace.user_path(name)])]
            )
        if (tokenizer := config.ingest.reading.tokenizer) not in ("word", "character"):
            parts["tokenizer"] = _files_digest(_local_files(workspace, tokenizer))
    if stage == "ridge":
        parts["input"] = _files_digest([*map(workspace.user_path, config.ridge.datasets.values())])
    if stage == "teachers" and config.language_model:  # It is tuned on rows like the summary's.
        parts["rows"] = settings_digest(as_tree(config.distill))
    if stage == "teachers" and any(x.uses_checkpoints for _, x in config.distill.entries()):
        parts["checkpoints"] = settings_digest(True)  # Default teachers then keep more of them.
    if stage == "evaluate":
        parts["samples"] = settings_digest(as_tree(config.subsample))
    if stage in STAGES_WITH_JOBS:
        parts["mask_seen"] = settings_digest(config.evaluate.mask_seen)
        parts["slack"] = settings_digest(config.teachers.slack)
        if old := config.ingest.continues:
            read = _files_digest([workspace.user_path(old)])
            parts["past"] = settings_digest([read, config.ingest.half_life])
        students = (config.evaluate.students or []) if stage == "evaluate" else []
        judge = config.distill.student if stage == "distill" else None
        for place, model in enumerate([*(config.teachers.models or ()), *students, judge]):
            if model and is_pretrained(model.name):
                parts[f"{model.name} {place}"] = _files_digest(_local_files(workspace, model.name))
            elif model and model.name not in BUILT_IN:
                parts[f"{model.name} {place}"] = _own_model_digest(workspace, model)
    return "".join(f"{digest[:16]} {name}\n" for name, digest in parts.items())


def _files_digest(paths: list[Path]) -> str:
    """Hash the files with their names, and with the `key=value` folders above them."""
    described = []
    for path in paths:
        keys = [part for part in path.parts if "=" in part]
        for file in files_under(path) if path.is_dir() else [path]:
            if file.is_file():
                described.append([*keys, *file.relative_to(path.parent).parts, file_digest(file)])
    return settings_digest(described)


def _local_files(workspace: Workspace, name: str) -> list[Path]:
    """Return the folder of `hf:NAME`, or a tokenizer's file. One on the hub goes by its name."""
    return [workspace.user_path(without_prefix(name))]


def imported_by(module: str) -> set[str]:
    """Return the modules of Farzi that `module` can reach, itself included."""
    found, pending = set(), [module]
    while pending:
        name = pending.pop()
        if (
            name not in found
            and name not in {*_PLUMBING, _UPDATES, *_PRIVATE}
            and _path_of(name).is_file()
        ):
            found.add(name)
            pending += _parse(_path_of(name))[1]
    return found


def _own_model_digest(workspace: Workspace, model: ModelEntry) -> str:
    """Hash a user's model: its numbering, the code that it imports, and the weights that it loads.

    Installed code counts only where the model itself is defined.
    """
    from farzi.models.identity import is_installed
    from farzi.models.making import import_model, starting_weights
    from farzi.models.numbering import read_numbering

    home = workspace.home.root
    sys.path.append(str(home))
    source = import_model(model.architecture)
    numbering = read_numbering(workspace.user_path(model.numbering)) if model.numbering else {}
    weights = starting_weights(source, model.name, numbering)
    files = {Path(file) for file in [_file_of(model.name.partition(":")[0])] if file}
    for file in filter(None, map(_file_of, [*sys.modules])):
        if not is_installed(Path(file)) and Path(file).is_file():
            files.add(Path(file))
    own = [file for file in sorted(files) if not file.is_relative_to(_PACKAGE)]
    return settings_digest([numbering, weights, _files_digest(own)])


def _file_of(module: str) -> str | None:
    file: str | None = getattr(sys.modules[module], "__dict__", {}).get("__file__")
    return file


def _path_of(module: str) -> Path:
    return _PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py")


@cache
def _parse(path: Path) -> tuple[str, list[str]]:
    """Return a hash of the module's meaning, and the names that it may import from Farzi."""
    tree, imports = ast.parse(path.read_bytes()), []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("farzi."):
            imports += [str(node.module), *(f"{node.module}.{name.name}" for name in node.names)]
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [line for line in node.body if not _is_docstring(line)] or [ast.Pass()]
    return hashlib.sha256(_outline(tree).encode()).hexdigest(), imports


def _outline(node: object) -> str:
    """Like `ast.dump`, without the empty fields, which differ between versions of Python."""
    if isinstance(node, list):
        return f"[{','.join(map(_outline, node))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (f"{k}={_outline(v)}" for k, v in ast.iter_fields(node) if v is not None and v != [])
    return f"{type(node).__name__}({','.join(fields)})"


def _is_docstring(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
