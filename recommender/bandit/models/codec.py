"""Stores models as MessagePack, which holds plain values and arrays, and never code."""

import zlib
from typing import Any, TypeVar

import msgspec
import numpy as np
import scipy.sparse as sp

from recommender.errors import BrokenModel

FORMAT = 1

T = TypeVar("T")


def dump(model: object) -> bytes:
    """Return a model as bytes with a checksum. Raises `BrokenModel` rather than store a number that is not finite."""
    body = msgspec.msgpack.encode(model, enc_hook=_flatten)
    return zlib.crc32(body).to_bytes(4) + body


def load(stored: bytes, kind: type[T]) -> T:
    """Rebuild a model of a known type. Raises `BrokenModel` if it fails its checksum."""
    return msgspec.msgpack.decode(_body(stored), type=kind, dec_hook=_rebuild)


def load_plain(stored: bytes) -> Any:
    """Read a model of any type as dicts, lists and bytes, which `dump` stores again as they were."""
    try:
        return msgspec.msgpack.decode(_body(stored))
    except msgspec.DecodeError:
        raise BrokenModel("the stored model cannot be decoded") from None


def _body(stored: bytes) -> memoryview:
    body = memoryview(stored)[4:]
    if zlib.crc32(body).to_bytes(4) != stored[:4]:
        raise BrokenModel("the stored model fails its checksum")
    return body


def _flatten(value: Any) -> Any:
    if isinstance(value, sp.csr_array):
        return value.data, value.indices, value.indptr, [int(size) for size in value.shape]
    if not np.isfinite(value).all():
        raise BrokenModel("the fit produced numbers that are not finite")
    return value.item() if isinstance(value, np.generic) else (value.dtype.str, value.shape, value.tobytes())


def _rebuild(kind: type, parts: Any) -> Any:
    if kind is sp.csr_array:
        return sp.csr_array(tuple(_rebuild(np.ndarray, part).copy() for part in parts[:3]), shape=tuple(parts[3]))
    dtype, shape, data = parts
    return np.frombuffer(data, dtype).reshape(shape)
