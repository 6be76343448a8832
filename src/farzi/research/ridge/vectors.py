"""Labelled vectors: a user's `.npz` file, or MNIST."""

import gzip
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from farzi.data.dataset import Integers
from farzi.data.sources import PublishedFile, obtain
from farzi.errors import FarziError, require
from farzi.research.ridge.storage import read_arrays
from farzi.runtime.files import cache_folder
from farzi.scoring.metrics import Floats

MNIST_TERMS = "MNIST is by LeCun and Cortes. Its pixels are standardised by the training images."

_MNIST_HOME = "https://ossci-datasets.s3.amazonaws.com/mnist"
_MNIST = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}


class Vectors(NamedTuple):
    """Labelled training and test samples."""

    x_train: Floats
    y_train: Integers
    x_test: Floats
    y_test: Integers
    """These are numbers in `classes`, or -1 for a class that the training data lacks."""
    classes: NDArray[Any]
    terms: str | None


def read_vectors(source: Path | None) -> Vectors:
    """Read an `.npz` file or a folder of MNIST's files. None fetches MNIST."""
    terms = None
    if source is None or source.is_dir():
        arrays, terms = _mnist(source), MNIST_TERMS
    else:
        arrays = read_arrays(source, Vectors._fields[:4])
    x_train, y_train = _checked(arrays[0], arrays[1], f"{source}:", "train")
    x_test, y_test = _checked(arrays[2], arrays[3], f"{source}:", "test")
    require(
        x_train.shape[1:] == x_test.shape[1:],
        f"{source}: samples are {x_train.shape[1:]} in x_train but {x_test.shape[1:]} in x_test.",
    )
    classes, numbers = np.unique(y_train, return_inverse=True)
    require(len(classes) >= 2, f"{source}: y_train has one class, and two or more are needed.")
    places = {name: number for number, name in enumerate(classes.tolist())}
    known = np.array([places.get(name, -1) for name in y_test.tolist()])
    require((known >= 0).any(), f"{source}: y_test has none of the classes of y_train.")
    return Vectors(x_train, numbers, x_test, known, classes, terms)


def _checked(
    x: NDArray[Any], y: NDArray[Any], where: str, part: str
) -> tuple[Floats, NDArray[Any]]:
    require(
        x.dtype.kind in "biuf" and x.ndim >= 2 and x.size,
        f"{where} x_{part} must hold numbers, a sample in each row; it is {x.dtype} {x.shape}.",
    )
    require(np.isfinite(x).all(), f"{where} x_{part} holds NaN or infinite values.")
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    require(
        y.shape == x.shape[:1],
        f"{where} y_{part} is {y.shape}: give one class, or one-hot row, for each of the "
        f"{len(x):,} rows of x_{part}.",
    )
    require(
        y.dtype.kind != "f" or (np.isfinite(y) & (y == np.round(y))).all(),
        f"{where} y_{part} must hold classes: whole numbers or text.",
    )
    return x.astype(np.float64), y


def _mnist(folder: Path | None) -> list[NDArray[Any]]:
    arrays = []
    for name, checksum in _MNIST.items():
        file = PublishedFile(name, checksum, f"{_MNIST_HOME}/{name}")
        path = (
            folder / name
            if folder
            else obtain(file, cache_folder() / "mnist", "the data set's source")
        )
        require(path.is_file(), f"{folder} has no {name}. Give an .npz file, or MNIST's folder.")
        try:
            content = gzip.decompress(path.read_bytes())
            shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
            arrays.append(np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape))
        except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
            raise FarziError(f"{path} is damaged ({error}). Copy it again.") from error
    mean, spread = arrays[0].mean(), arrays[0].std()
    arrays[0], arrays[2] = ((images - mean) / spread for images in arrays[::2])
    return arrays
