"""The stage that lets DVC see what it cannot name in `deps`: installed code, and the user's files.

Each stage's fingerprint covers the modules that it can import, its settings with their defaults
filled in, and for `ingest` the input files. Comments, docstrings and layout do not count.
"""

import ast
import hashlib
import importlib.util
import sys
import uuid
from functools import cache
from pathlib import Path

import farzi
from farzi.errors import require
from farzi.files import file_digest, settings_digest, write_text
from farzi.models.architecture import BUILT_IN
from farzi.tasks.parameters import Parameters
from farzi.tasks.workspace import Workspace, input_paths

STAGES = ("ingest", "subsample", "teachers", "distill", "evaluate", "scaling", "report")

_PACKAGE = Path(farzi.__file__).parent
_PLUMBING = {
    "farzi.console",
    "farzi.parallel",
    "farzi.processes",
    "farzi.tasks.context",
    "farzi.tasks.parameters",
    "farzi.tasks.tracking",
    "farzi.tasks.workspace",
}
"""These decide how a stage runs, and not what it computes."""
_RESOURCES = {
    "farzi.engine.native": "engine/head.c",
    "farzi.report.templates": "report/base.html",
    "farzi.report.page": "report/page.html",
    "farzi.report.ridge": "report/ridge.html",
}
"""The file that each of these modules reads."""


def run(workspace: Workspace, parameters: Parameters) -> None:
    for stage in (*STAGES, *["ridge"] * bool(parameters.ridge.datasets)):
        write_text(
            workspace.data("fingerprints") / stage, fingerprint(workspace, parameters, stage)
        )
    # This stage opens every `dvc repro`, so it also names the run that groups the others in MLflow.
    write_text(workspace.state / "pipeline-run", uuid.uuid4().hex)


def fingerprint(workspace: Workspace, parameters: Parameters, stage: str) -> str:
    modules = imported_by(f"farzi.tasks.{stage}")
    if "farzi.parallel" in _parse(_path_of(f"farzi.tasks.{stage}"))[1]:
        modules |= imported_by("farzi.tasks.artifacts")  # Its jobs get their data through this.
    parts = {name: _parse(_path_of(name))[0] for name in sorted(modules)}
    parts |= {f: file_digest(_PACKAGE / f) for name, f in _RESOURCES.items() if name in modules}
    parts["settings"] = settings_digest(getattr(parameters, stage).model_dump(mode="json"))
    if stage == "report" and parameters.report.titles:
        titles = workspace.user_path(parameters.report.titles)
        require(titles.is_file(), f"report.titles: {titles} is not a file.")
        parts["titles"] = file_digest(titles)
    if stage == "ingest":
        paths = input_paths(workspace, parameters.ingest.source, parameters.ingest.path)
        parts["input"] = _files_digest(paths)
    if stage == "ridge":
        parts["input"] = _files_digest(
            [*map(workspace.user_path, parameters.ridge.datasets.values())]
        )
    models = {"teachers": parameters.teachers.models, "evaluate": parameters.evaluate.students}
    models["distill"] = models["teachers"]
    for model in models.get(stage, []):  # type: ignore[attr-defined]
        parts.update(_model_code(workspace, BUILT_IN.get(model.name, model.name)))
    return "".join(f"{digest[:16]} {name}\n" for name, digest in parts.items())


def _files_digest(paths: list[Path]) -> str:
    files = [file for path in paths for file in (sorted(path.rglob("*")) or [path])]
    return settings_digest([(file.name, file_digest(file)) for file in files if file.is_file()])


def imported_by(module: str) -> set[str]:
    """Farzi's modules that `module` can reach, itself included."""
    found, pending = set(), [module]
    while pending:
        name = pending.pop()
        if name not in found and name not in _PLUMBING and _path_of(name).is_file():
            found.add(name)
            pending += _parse(_path_of(name))[1]
    return found


def _model_code(workspace: Workspace, import_path: str) -> dict[str, str]:
    """Models are imported by name, which no import statement shows."""
    module = import_path.partition(":")[0]
    if module.startswith("farzi."):
        return {name: _parse(_path_of(name))[0] for name in sorted(imported_by(module))}
    sys.path.append(str(workspace.home.root))
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        spec = None  # The stage that builds the model says so.
    return {module: file_digest(Path(spec.origin))} if spec and spec.origin else {}


def _path_of(module: str) -> Path:
    return _PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py")


@cache
def _parse(path: Path) -> tuple[str, list[str]]:
    """A hash of the module's meaning, and the names that it may import from Farzi."""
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
