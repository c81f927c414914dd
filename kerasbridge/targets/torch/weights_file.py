"""`weights.safetensors`, written block by block.

Most of torch's weights are transposed views of ours, and the safetensors library would need a
whole copy of each, all at the same time.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

_DTYPES = {"float64": "F64", "float32": "F32", "int64": "I64", "bool": "BOOL"}
_BLOCK_BYTES = 1 << 20  # small enough to be transposed within the processor's cache


def write_weights(weights: Mapping[str, np.ndarray], path: Path) -> None:
    """Write the arrays as a safetensors file."""
    # The widest types come first, so that every array is aligned.
    arrays = dict(sorted(weights.items(), key=lambda item: -item[1].itemsize))
    entries, end = {}, 0
    for name, array in arrays.items():
        start, end = end, end + array.nbytes
        dtype = _DTYPES[array.dtype.name]
        entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for array in arrays.values():
            file.writelines(block.data for block in _blocks(np.atleast_1d(array)))


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Runs of rows, in C order."""
    rows = max(1, _BLOCK_BYTES // max(1, array[:1].nbytes))
    for start in range(0, len(array), rows):
        gathered = array[start : start + rows].copy(order="K")
        yield np.ascontiguousarray(gathered, array.dtype.newbyteorder("<"))
