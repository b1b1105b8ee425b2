"""A record's vector, which it brings or an encoder gives it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.encoder import encoder

VECTOR_FIELD = "(vector)"  # where a record has one that came apart from its fields
MAX_WIDTH = 4096
_SHORTEST = 16  # a shorter list of numbers is a set of categories, unless its type is given
_LONGEST = 1e15


def is_vector(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.dtype.kind == "f"
    return type(value) is list and len(value) >= _SHORTEST and float in map(type, value)


def checked_vector(value: Any) -> Array:
    try:
        vector = np.asarray(value, "<f4")
    except TypeError, ValueError:
        raise ValueError(f"a vector must be a list of numbers, got {value!r:.80}") from None
    if vector.ndim != 1 or not 1 <= len(vector) <= MAX_WIDTH:
        raise ValueError(f"a vector must have 1 to {MAX_WIDTH:,} numbers, got shape {vector.shape}")
    if not np.vdot(vector, vector) <= _LONGEST**2:
        raise ValueError(f"a vector must hold no NaN, and have a length of {_LONGEST:g} at most")
    return vector


def check_width(width: int, expected: int) -> None:
    if expected and width != expected:
        raise ValueError(f"the vector has {width:,} numbers, and earlier ones had {expected:,}")


def with_vector(x: Any, vector: Array) -> dict[Any, Any]:
    return {"text": x, VECTOR_FIELD: vector} if isinstance(x, str) else {**x, VECTOR_FIELD: vector}


def _text_of(x: Any) -> str:
    """Of a table's row, every value that has more than one word. Blank if it has a vector."""
    if not isinstance(x, Mapping):
        return x.strip() if isinstance(x, str) else ""
    if VECTOR_FIELD in x:
        return ""
    texts = {n: v.decode(errors="replace") if type(v) is bytes else v for n, v in x.items()}
    wordy = (v for n, v in texts.items() if type(v) is str and (n == "text" or " " in v.strip()))
    return "\n".join(wordy).strip()


def embeddings(model: str, xs: Sequence[Any]) -> dict[int, Array]:
    """For the records that have any text, by their places."""
    texts = {index: text for index, x in enumerate(xs) if (text := _text_of(x))}
    return dict(zip(texts, encoder(model)(list(texts.values())))) if texts else {}
