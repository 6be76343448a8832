"""Which files of a folder or a zip file hold the events."""

import re
import zipfile
from pathlib import Path

from farzi.data.readers.files import Source
from farzi.data.readers.findings import Findings, is_data_name
from farzi.errors import require
from farzi.runtime.files import files_under

# RecBole's and GroupLens's folders keep their events beside tables of users and items.
_COMPANIONS = {
    r".*\.inter": r".*\.(user|item|kg|link|net)",
    r"u\.data": r"u\.(?!data)\w+|u\w\.(base|test)|allbut\.pl|mku\.sh",
    r"ratings\.(dat|csv)": r"(movies|users|links|tags|genome-\w+)\.(dat|csv)",
}


def find_sources(path: Path, findings: Findings) -> list[Source]:
    """List the data files at a path, with folders and zip files opened, in alphabetical order."""
    require(path.exists(), f"{path} does not exist: check the path.")
    if path.is_dir():
        names = [str(file.relative_to(path)) for file in files_under(path)]
        require(
            not any(_keeps_replaced_files(path / name) for name in names),
            f"{path} is a Hudi, Iceberg or Delta table, which may keep files that it has replaced. "
            "Export its rows to Parquet.",
        )
        names = _data_names(path, names, findings)
        return [each for name in names for each in find_sources(path / name, findings)]
    with Source(path).open() as file:
        if file.read(4) != b"PK\x03\x04":
            return [Source(path)]
        names = [name for name in zipfile.ZipFile(file).namelist() if not name.endswith("/")]
    require("[Content_Types].xml" not in names, f"{path} is a workbook. Save it as CSV.")
    return [Source(path, name) for name in _data_names(path, names, findings)]


def _keeps_replaced_files(file: Path) -> bool:
    if file.match("_delta_log/*.json"):
        return not file.with_stem("0" * 20).exists() or b'"remove"' in file.read_bytes()
    return file.match(".hoodie/*") or file.match("metadata/*.metadata.json")


def _data_names(path: Path, names: list[str], findings: Findings) -> list[str]:
    kept = sorted(filter(is_data_name, names))
    for events, others in _COMPANIONS.items():
        if any(re.fullmatch(events, Path(name).name) for name in kept):
            kept = [name for name in kept if not re.fullmatch(others, Path(name).name)]
    require(kept, f"{path} holds no data files.")
    if left := sorted(set(names) - set(kept), key=lambda name: (name[0] == ".", name)):
        findings.guess(f"Passed over {len(left):,} files of {path}: {', '.join(left):.200}.")
    return kept
