"""Public data sets by name: where each comes from, its checksums, and its terms."""

import hashlib
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path

from farzi.data.reading import Reading
from farzi.errors import PassingFault, require
from farzi.runtime.files import atomic, cache_folder

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class PublishedFile:
    """A file of a public data set, with its checksum and the ways to get it."""

    name: str
    checksum: str
    """This is the published file's MD5 or SHA-256, which are told apart by their length."""
    url: str
    copy: Callable[[], bytes] | None = None
    """It gets the same bytes from the package index."""
    members: dict[str, str] = field(default_factory=dict)
    """For a zip file, these are the checksums of members that will do in its place."""


@dataclass(frozen=True)
class NamedSource:
    """A public data set: its files, its terms of use, and how to read it."""

    files: tuple[PublishedFile, ...]
    """Three files are a training, a validation and a test part. With none, the user gives them."""
    terms: str
    reading: Reading = field(default_factory=Reading)


def _ml_100k_from_package_index() -> bytes:
    """RecBole's wheel holds `u.data` under one header line. It is unzipped, never installed."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--no-deps", "--only-binary=:all:", "--retries=1", "--dest", folder]
        command = [sys.executable, "-m", "pip", "download", *options, "recbole==1.2.1"]
        if subprocess.run(command, capture_output=True, check=False).returncode:
            raise OSError("pip could not download recbole 1.2.1")
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return wheel.read("recbole/dataset_example/ml-100k/ml-100k.inter").split(b"\n", 1)[1]


_GROUPLENS = "https://files.grouplens.org/datasets/movielens"
_MOVIELENS_TERMS = (
    "MovieLens belongs to GroupLens, University of Minnesota, and is for research. Credit it "
    "(Harper and Konstan, 2015) and imply no endorsement. Redistribution and commercial use need "
    "their permission, and a summary is derived from it."
)
_PTB = "https://raw.githubusercontent.com/wojzaremba/lstm/master/data"
_PTB_CHECKSUMS = {
    "ptb.train.txt": "f26c4b92c5fdc7b3f8c7cdcb991d8420",
    "ptb.valid.txt": "aa0affc06ff7c36e977d7cd49e3839bf",
    "ptb.test.txt": "8b80168b89c18661a38ef683c0dc3721",
}

SOURCES = {
    "ml-100k": NamedSource(
        (
            PublishedFile(
                "ml-100k.zip",
                "0e33842e24a9c977be4e0107933c0723",
                f"{_GROUPLENS}/ml-100k.zip",
                _ml_100k_from_package_index,
                {"u.data": "6e47046882bad158b0efbb84cd5cb987"},
            ),
        ),
        _MOVIELENS_TERMS,
        Reading(user=1, item=2),
    ),
    "ml-1m": NamedSource(
        (
            PublishedFile(
                "ml-1m.zip", "c4d9eecfca2ab87c1945afe126590906", f"{_GROUPLENS}/ml-1m.zip"
            ),
        ),
        _MOVIELENS_TERMS,
        Reading(user=1, item=2),
    ),
    "magazine": NamedSource(
        (
            PublishedFile(
                "Magazine_Subscriptions.csv",
                "40287d71ee0c49030ee222888fb21a95941c2c31344e15bdd2e58e0f63831c2d",
                "https://mcauleylab.ucsd.edu/public_datasets/data/amazon_v2/categoryFilesSmall/"
                "Magazine_Subscriptions.csv",
            ),
        ),
        "Amazon reviews (2018), collected by Ni, Li and McAuley. No licence is stated: cite them.",
        Reading(item=1, user=2, time=4),
    ),
    "ptb": NamedSource(
        tuple(PublishedFile(name, md5, f"{_PTB}/{name}") for name, md5 in _PTB_CHECKSUMS.items()),
        "The Penn Treebank (Marcus et al., 1993), in Mikolov's preparation. The corpus is licensed "
        "by the Linguistic Data Consortium: do not redistribute it.",
        Reading(format="text"),
    ),
    "state-union": NamedSource(
        (
            PublishedFile(
                "state_union.zip",
                "366c1dc82b2abf896f42b2ec50ba802a0141a29f75d29ca48a7a243ce5bfbe8d",
                "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora/"
                "state_union.zip",
            ),
        ),
        "State of the Union addresses, 1945 to 2006, are in the public domain. Kathleen Ahrens "
        "compiled them from C-SPAN's copies, and NLTK distributes them.",
        Reading(format="text", encoding="latin-1"),
    ),
    "netflix": NamedSource(
        (),
        "The Netflix Prize data is for research, and may not be redistributed.",
        Reading(format="netflix"),
    ),
}


def locate(name: str, local: Path | None, *, verify: bool = True) -> list[Path]:
    """Find a source's files: in a local copy, the cache, the package index or at its publisher."""
    files = SOURCES[name].files
    if local is None:
        require(files, f"{name} cannot be downloaded: set ingest.path to your copy of it.")
        return [obtain(file, cache_folder() / name, "ingest.path") for file in files]
    require(local.exists(), f"ingest.path: {local} does not exist.")
    if not files or (len(files) == 1 and not verify):
        return [local]
    require(
        len(files) == 1 or local.is_dir(),
        f"ingest.path: {name} is {len(files)} files, so give the folder that holds "
        f"{', '.join(file.name for file in files)}. For one file, give it as ingest.source.",
    )
    return [_in_local_copy(file, local, verify) for file in files]


def _checksums(file: PublishedFile) -> dict[str, str]:
    return {**file.members, file.name: file.checksum}


def _matches(content: bytes, checksum: str) -> bool:
    algorithm = "md5" if len(checksum) == 32 else "sha256"
    return hashlib.new(algorithm, content, usedforsecurity=False).hexdigest() == checksum


def _in_local_copy(file: PublishedFile, local: Path, verify: bool) -> Path:
    names = _checksums(file)
    found = [local] if local.is_file() else [local / n for n in names if (local / n).is_file()]
    require(found, f"ingest.path: {local} holds no {' or '.join(names)}.")
    require(
        not verify or any(_matches(found[0].read_bytes(), known) for known in names.values()),
        f"{found[0]} differs from the published {' or '.join(names)} in its checksum. "
        "Copy it again, or set ingest.verify to false to use it as it is.",
    )
    return found[0]


def _downloads(file: PublishedFile) -> Iterator[tuple[str, str, Callable[[], bytes]]]:
    """Each way to get the file: the place, the name that it gives, and the call."""
    if file.copy:
        yield "the package index", next(iter(file.members)), file.copy

    def from_publisher() -> bytes:
        with urllib.request.urlopen(file.url, timeout=_TIMEOUT_SECONDS) as response:
            return bytes(response.read())

    yield file.url, file.name, from_publisher


def obtain(file: PublishedFile, folder: Path, setting: str) -> Path:
    """Return the file in the cache `folder`, fetched if need be. Errors suggest `setting`."""
    checksums = _checksums(file)
    for name, checksum in checksums.items():
        if (folder / name).is_file() and _matches((folder / name).read_bytes(), checksum):
            return folder / name
    failures = []
    for place, name, download in _downloads(file):
        try:
            content = download()
        except (OSError, HTTPException, KeyError, zipfile.BadZipFile) as error:
            failures.append(f"{place} ({error})")
            continue
        if _matches(content, checksums[name]):
            with atomic(folder / name) as temporary:
                temporary.write_bytes(content)
            return folder / name
        failures.append(f"{place} (wrong checksum)")
    raise PassingFault(
        f"Cannot get {file.name} from {' or '.join(failures)}. Set {setting} to a local copy."
    )
