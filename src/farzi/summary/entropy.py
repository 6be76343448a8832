"""Tables of whole numbers and JSON in few bytes, and reading them back within a bound on memory.

A file may unpack to only so much for each of its own bytes. That stops a small, hostile one from
taking all the memory, and a writer pads the rare honest file that would pass the bound.
"""

import json
import lzma
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from farzi.data.dataset import Integers
from farzi.errors import require

_FREE_VALUES, _VALUES_A_BYTE = 1 << 21, 32
_XZ_MEMORY, _MOST_CONTEXTS = 1 << 25, 64
_RAREST = 0.002  # Columns with a smaller mean share one histogram.


def packed(text: str) -> Tensor:
    """Compress JSON text."""
    data = lzma.compress(text.encode(), preset=6 | lzma.PRESET_EXTREME)
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def padding_for(values: int, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return what a file of these tensors lacks in order to unpack to so many values and bytes."""
    missing = (values - _FREE_VALUES) // _VALUES_A_BYTE + 1 - _bytes_of(tensors)
    return {"padding": torch.zeros(missing, dtype=torch.uint8)} if missing > 0 else {}


class TableWriter:
    """Entropy-codes tables. Columns of about one spread share a histogram."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.tables: dict[str, Any] = {}
        self.values = 0

    def write(self, name: str, table: Integers, groups: Integers | None = None) -> None:
        """Add a table. `groups` numbers its kinds of row, which the reader must know by then.

        Without them, the whole table has one histogram.
        """
        from constriction import stream  # Only this encoding needs it.

        table, levels = table.astype(np.int32), np.zeros((1, table.shape[1]), np.uint8)
        if groups is not None:
            spreads = [np.abs(table[groups == n]).mean(axis=0) for n in range(groups.max() + 1)]
            halves = np.rint(2 * np.log2(np.array(spreads) + _RAREST))
            levels = np.unique(halves, return_inverse=True)[1].reshape(halves.shape).astype("u1")
        contexts = levels[np.zeros(len(table), int) if groups is None else groups]
        coder, histograms = stream.stack.AnsCoder(), list[list[int]]()
        for context in range(levels.max(), -1, -1):  # The coder is a stack.
            values = table[contexts == context]
            counts = np.bincount(values - values.min(), minlength=2)
            model = stream.model.Categorical(counts.astype(float), perfect=False)
            coder.encode_reverse(values - values.min(), model)
            histograms.insert(0, [int(values.min()), *counts.tolist()])
        self.tensors[name] = torch.from_numpy(coder.get_compressed().astype("<u4").view("u1"))
        self.tables[name] = {
            "rows": len(table),
            "contexts": levels.tolist(),
            "histograms": histograms,
        }
        self.values += table.size


class TableReader:
    """Reads what `packed` and `TableWriter` wrote. Damage raises a `ValueError` or the like."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors, self._allowed = tensors, _FREE_VALUES + _VALUES_A_BYTE * _bytes_of(tensors)
        self.values = 0
        """This counts the numbers and the bytes that it has unpacked."""
        self.tables: dict[str, Any] = json.loads(self.text("tables"))

    def text(self, name: str) -> str:
        """Unpack JSON text."""
        unpacker = lzma.LZMADecompressor(lzma.FORMAT_XZ, _XZ_MEMORY)
        most = self._allowed - self.values
        try:
            data = unpacker.decompress(self._bytes(name), most + 1)
        except lzma.LZMAError as error:
            raise ValueError(f"its {name} cannot be unpacked.") from error
        self.spend(len(data))
        require(unpacker.eof and not unpacker.unused_data, f"its {name} is not whole.")
        return data.decode()

    def spend(self, values: int) -> None:
        """Count values that are about to be made, and refuse too many."""
        self.values += values
        require(
            values >= 0 and self.values <= self._allowed, "it claims more than its bytes can hold."
        )

    def read(self, name: str, groups: Integers | None = None) -> Integers:
        """Decode a table."""
        from constriction import stream

        rows, histograms = int(self.tables[name]["rows"]), self.tables[name]["histograms"]
        levels = np.array(self.tables[name]["contexts"], np.uint8)
        unfit = f"its {name} does not fit."
        require(levels.ndim == 2 and levels.max() + 1 == len(histograms) <= _MOST_CONTEXTS, unfit)
        require(groups is None or len(groups) == rows, unfit)
        self.spend(rows * levels.shape[1])
        contexts = levels[np.zeros(rows, np.uint8) if groups is None else groups]
        table = np.empty((rows, levels.shape[1]), np.int32)
        coder = stream.stack.AnsCoder(np.frombuffer(self._bytes(name), "<u4").astype(np.uint32))
        for context, (lowest, *listed) in enumerate(histograms):
            counts, own = np.array(listed, np.int64), contexts == context
            require(counts.ndim == 1 and 2 <= len(counts) < 1 << 23 and counts.min() >= 0, unfit)
            model = stream.model.Categorical(counts.astype(float), perfect=False)
            values = coder.decode(model, int(np.count_nonzero(own)))
            require(np.array_equal(np.bincount(values, minlength=len(counts)), counts), unfit)
            table[own] = values + np.int32(lowest)
        require(coder.is_empty(), unfit)
        return table

    def _bytes(self, name: str) -> bytes:
        return self._tensors[name].numpy().tobytes()


def _bytes_of(tensors: Mapping[str, Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
