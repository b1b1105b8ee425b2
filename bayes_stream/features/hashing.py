"""A spelling's 64-bit hash, by which words are told apart."""

import secrets

import numpy as np

from bayes_stream.compiled import Array, inlined
from bayes_stream.instructions import load_eight, mixed_product

Keys = tuple[np.uint64, np.uint64]
# Hashes are never stored, so each process can draw a seed that no crafted text can aim at.
SEED = secrets.randbits(62)
HASHED_AT_ONCE = 16  # bytes; so many must follow the start of any spelling
_ODD = np.uint64(0x9E3779B97F4A7C15)
# By a spelling's length: 0xFF, which UTF-8 never uses, in each byte that lies beyond it.
_BEYOND = np.triu(np.full((HASHED_AT_ONCE + 1, HASHED_AT_ONCE), 0xFF, np.uint8)).view(np.uint64)


@inlined
def keys_for(field: int, seed: int) -> Keys:
    """The two random numbers under which a field's spellings are hashed."""
    first = mixed_product(seed + field, _ODD)
    return first, mixed_product(first, _ODD)


@inlined
def hash_of(text: Array, start: int, length: int, keys: Keys) -> np.uint64:
    key, state = keys
    while True:
        beyond = _BEYOND[np.uint64(min(length, HASHED_AT_ONCE))]
        low, high = load_eight(text, start) | beyond[0], load_eight(text, start + 8) | beyond[1]
        state = mixed_product(low ^ key, high ^ state)
        if length <= HASHED_AT_ONCE:
            return state
        start, length = start + HASHED_AT_ONCE, length - HASHED_AT_ONCE
