"""State as bytes: plain values and NumPy arrays in MessagePack, compressed and checksummed."""

from typing import Any

import msgspec
import numpy as np
import zstandard

VERSION = 1
_MAGIC = b"BYST"
_LARGE = 8 << 20
_ARRAY = 1  # the MessagePack extension type


class StateError(ValueError):
    """Stored state cannot be used."""


def _encode_other(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{value!r:.80} cannot be stored; use a string, a number or a tuple")
    content = (value.dtype.str, value.shape, np.ascontiguousarray(value).reshape(-1).data)
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(content))


def _decode_array(_: int, data: memoryview) -> Any:
    dtype, shape, content = _array_decoder.decode(data)
    return np.frombuffer(content, dtype).reshape(shape).copy()


_array_decoder = msgspec.msgpack.Decoder(tuple[str, list[int], memoryview])
pack = msgspec.msgpack.Encoder(enc_hook=_encode_other).encode
unpack = msgspec.msgpack.Decoder(ext_hook=_decode_array).decode


def dump(state: Any) -> bytes:
    packed = pack(state)
    threads = 2 if len(packed) > _LARGE else 0
    compressor = zstandard.ZstdCompressor(1, write_checksum=True, threads=threads)
    return _MAGIC + bytes([VERSION]) + compressor.compress(packed)


def load(data: bytes) -> Any:
    if len(data) <= len(_MAGIC) or not data.startswith(_MAGIC):
        raise StateError("these bytes are not bayes-stream state")
    check_version(data[len(_MAGIC)], "this state")
    try:
        return unpack(zstandard.decompress(memoryview(data)[len(_MAGIC) + 1 :]))
    except zstandard.ZstdError as error:
        raise StateError(f"the state is damaged: {error}") from error


def check_version(version: int, what: str) -> None:
    if version > VERSION:
        raise StateError(
            f"{what} has format {version}, from a newer bayes-stream; this one reads up to"
            f" format {VERSION}. Upgrade to go on."
        )
