"""State as bytes: plain values and NumPy arrays in MessagePack, compressed and checksummed."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import zstandard
from msgspec import DecodeError, msgpack

VERSION = 2
_MAGIC = b"BYST"
_LARGE = 8 << 20
_SIZE_BYTES = 8
_ARRAY = 1  # the MessagePack extension type


class StateError(ValueError):
    """Stored state cannot be used."""


def named(arrays: Any) -> dict[str, Any]:
    """A kernel's named tuple of arrays by name, and so the fields of any `tally` in it."""
    plain = arrays._asdict()
    if (tally := plain.get("tally")) is not None:
        plain["tally"] = dict(zip(tally.dtype.names, tally[0].tolist()))
    return plain


def from_named[T: tuple[Any, ...]](kind: type[T], plain: Mapping[str, Any], tally: Any = None) -> T:
    """A copy of what `named` was given. A field that the stored tally lacks starts at zero."""
    arrays = {name: value.copy() for name, value in plain.items()}
    if tally:
        arrays["tally"] = np.array([tuple(plain["tally"].get(n, 0) for n in tally.names)], tally)
    return kind(**arrays)


def _parts(state: Any) -> list[Any]:
    """The size of the MessagePack, itself, and then its arrays' bytes, which are not copied."""
    contents = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"{value!r:.80} cannot be stored; use a string, a number or a tuple")
        contents.append(value.ravel().view(np.uint8))
        return msgpack.Ext(_ARRAY, msgpack.encode((value.dtype.str, value.shape)))

    plain = msgpack.encode(state, enc_hook=set_aside)
    return [len(plain).to_bytes(_SIZE_BYTES), plain, *contents]


def pack(state: Any) -> bytes:
    return b"".join(_parts(state))


def _unpack(packed: bytes) -> Any:
    at = _SIZE_BYTES + int.from_bytes(packed[:_SIZE_BYTES])

    def next_array(_: int, head: memoryview) -> Any:
        nonlocal at
        dtype, shape = msgpack.decode(head)
        array = np.frombuffer(packed, dtype, math.prod(shape), at).reshape(shape).copy()
        at += array.nbytes
        return array

    return msgpack.decode(memoryview(packed)[_SIZE_BYTES:at], ext_hook=next_array)


def dump(state: Any) -> bytes:
    parts = _parts(state)
    size = sum(map(len, parts))
    compressor = zstandard.ZstdCompressor(1, write_checksum=True, threads=2 * (size > _LARGE))
    frame = compressor.compressobj(size)
    return b"".join([_MAGIC, bytes([VERSION]), *map(frame.compress, parts), frame.flush()])


def version_of(data: bytes) -> int:
    if len(data) <= len(_MAGIC) or not data.startswith(_MAGIC):
        raise StateError("these bytes are not bayes-stream state")
    return data[len(_MAGIC)]


def load(data: bytes) -> Any:
    """As it was stored. `migrations` brings an earlier format up to date."""
    check_version(version_of(data), "this state")
    try:
        return _unpack(zstandard.decompress(memoryview(data)[len(_MAGIC) + 1 :]))
    except (zstandard.ZstdError, DecodeError) as error:
        raise StateError(f"the state is damaged: {error}") from error


def check_version(version: int, what: str) -> None:
    if version > VERSION:
        raise StateError(
            f"{what} has format {version}, from a newer bayes-stream; this one reads up to"
            f" format {VERSION}. Upgrade to go on."
        )
