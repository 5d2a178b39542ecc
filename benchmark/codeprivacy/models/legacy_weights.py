"""Reads the non-zip checkpoint format of PyTorch before 1.6 without executing pickled code.

A file has five pickles (magic number, protocol version, system information, state dict and storage keys),
then each storage's element count and bytes.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
ELEMENT_COUNT_BYTES = 8
STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _TensorUnpickler(pickle.Unpickler):
    """Resolves an allowlist of globals and imports nothing. Allocates storages in `storages`."""

    def __init__(self, file: BinaryIO, storages: dict[str, Tensor], file_size: int) -> None:
        super().__init__(file)
        self._storages = storages
        self._remaining_bytes = file_size

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in STORAGE_DTYPES:
            return STORAGE_DTYPES[name]
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda storage, offset, size, stride, *_: storage.as_strided(size, stride, offset)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
        raise pickle.UnpicklingError(f"the global {module}.{name} is not allowed")

    def persistent_load(self, persistent_id: Any) -> Tensor:
        _, dtype, key, _, element_count, view = persistent_id
        if view is not None:
            raise pickle.UnpicklingError("storage views are not supported")
        if key not in self._storages:
            self._remaining_bytes -= element_count * dtype.itemsize
            if self._remaining_bytes < 0:
                raise pickle.UnpicklingError("the storages are larger than the file")
            self._storages[key] = torch.zeros(element_count, dtype=dtype, device="cpu")
        return self._storages[key]


def read_legacy_weights(path: Path) -> dict[str, Tensor]:
    """Return the state dict in `path`. Raises `UnpicklingError` for any other content."""
    try:
        with path.open("rb") as file:
            return _read_state_dict(file, path.stat().st_size)
    except (EOFError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise pickle.UnpicklingError(f"{path.name} is corrupt: {error}") from error


def _read_state_dict(file: Any, file_size: int) -> dict[str, Tensor]:
    storages: dict[str, Tensor] = {}

    def read_pickle() -> Any:
        return _TensorUnpickler(file, storages, file_size).load()

    if read_pickle() != MAGIC_NUMBER:
        raise ValueError("wrong magic number")
    read_pickle()  # protocol version
    if not read_pickle()["little_endian"]:
        raise ValueError("big-endian storages are not supported")
    state_dict = dict(read_pickle())
    if not all(isinstance(name, str) and isinstance(value, Tensor) for name, value in state_dict.items()):
        raise ValueError("it is not a mapping from names to tensors")
    for key in read_pickle():
        storage = storages.pop(key)
        element_count = int.from_bytes(file.read(ELEMENT_COUNT_BYTES), "little")
        byte_count = file.readinto(storage.view(torch.uint8).numpy())
        if element_count != storage.numel() or byte_count != storage.nbytes:
            raise ValueError(f"storage {key} is truncated")
    if storages:
        raise ValueError(f"{len(storages)} storages have no data")
    return state_dict
