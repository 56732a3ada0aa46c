"""Random access to the rows of arrays that stay on disk."""

import math
import weakref
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lpslib.errors import LpsError


class DiskRows:
    """Binary files of fixed-size rows, indexed as one tensor.

    Unlike a memory map, it keeps no pages resident. `shape` and `dtype` describe one row.
    """

    def __init__(
        self, paths: list[Path], row_counts: list[int], shape: tuple[int, ...], dtype: torch.dtype
    ) -> None:
        self._shape, self._dtype = shape, dtype
        self._row_bytes = math.prod(shape) * dtype.itemsize
        self._first_rows = np.cumsum([0, *row_counts])
        for path, row_count in zip(paths, row_counts, strict=True):
            if path.stat().st_size != row_count * self._row_bytes:
                raise LpsError(f"{path} is damaged; delete its directory to rebuild the cache")
        self._files = [path.open("rb", buffering=0) for path in paths]
        for file in self._files:
            weakref.finalize(self, file.close)

    def __getitem__(self, index: Tensor) -> Tensor:
        """Return the (*index.shape, *shape) rows, with one read per run of consecutive rows."""
        if not self._row_bytes:
            return torch.empty(*index.shape, *self._shape, dtype=self._dtype)
        row_indices = index.flatten().numpy()
        rows = torch.empty(len(row_indices), self._row_bytes, dtype=torch.uint8)
        file_indices = np.searchsorted(self._first_rows, row_indices, side="right") - 1
        offsets = (row_indices - self._first_rows[file_indices]) * self._row_bytes
        run_starts = np.flatnonzero((np.diff(row_indices, prepend=-2) != 1) | (offsets == 0))
        for run, run_start in zip(
            np.split(rows.numpy(), run_starts)[1:], run_starts.tolist(), strict=True
        ):
            file = self._files[file_indices[run_start]]
            file.seek(offsets[run_start])
            file.readinto(run)
        return rows.view(self._dtype).view(*index.shape, *self._shape)

    def to(self, device: torch.device) -> Tensor:
        """Load all rows into one tensor on `device`."""
        rows = torch.empty(
            int(self._first_rows[-1]), *self._shape, dtype=self._dtype, device=device
        )
        for index in torch.arange(len(rows)).split(1024):
            rows[index] = self[index].to(device)
        return rows
