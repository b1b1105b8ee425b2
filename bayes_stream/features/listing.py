"""The words of texts as strings, for people and for code outside the kernels."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bayes_stream.compiled import Array, kernel, signed
from bayes_stream.features.bag import ALL_PAIRS, OPENING, Bag, bag_for, bag_of, fill_bag, spellings
from bayes_stream.features.fields import TEXT_FIELD, Field, Fields
from bayes_stream.features.packed import (
    TEXT,
)


def tokenize(text: str, pairs: bool = False) -> dict[str, int]:
    """The words that the models see in a text, with their counts.

    >>> tokenize("Café, CAFÉ! 東京")
    {'café': 2, '東': 1, '東京': 1, '京': 1}
    """
    fields = Fields({}, {TEXT: TEXT} if pairs else {}, [Field(TEXT_FIELD, TEXT)])
    bag, groups = bag_of(fields.pack([text], [False]))
    spelt = spellings(bag, groups)
    return dict(zip(spelt, bag.features["value"][: len(spelt)].astype(int).tolist()))


@kernel
def _list_words(bag: Bag, data: bytes, parts: Array, listed: Array) -> int:
    """Each text's distinct words, with a line break after each. Returns their size."""
    size = signed(0)
    for index in range(len(parts)):
        groups = fill_bag(bag, data, parts, index, index + 1, ALL_PAIRS, True)
        for feature in bag.features[: bag.groups[groups - 1].stop if groups else np.uint64(0)]:
            for offset in range(feature.length):
                listed[size + offset] = bag.text[feature.start + offset]
            size += feature.length + 1
            listed[size - 1] = ord("\n")
    return size


def words_in(records: Iterable[str | Mapping[str, Any]]) -> Counter[str]:
    """How many of the records have each category, and each word in the opening of a text."""
    texts, found = [], Counter[str]()
    for record in records:
        for name, value in [("", record)] if isinstance(record, str) else record.items():
            if type(value) is bytes:
                texts.append(value[:OPENING].decode(errors="ignore"))
            elif isinstance(value, str) and (not name or value[:OPENING].count(" ") > 3):
                texts.append(value[:OPENING])
            elif not isinstance(value, float):
                items = value if type(value) is list else [value]
                found.update(f"{name}={item!s:.{OPENING}}" for item in items)
    if texts:
        packed = Fields({}, {}, [Field(TEXT_FIELD, TEXT)]).pack(texts, [False])
        listed = np.empty(5 * len(packed.data), np.uint8)  # an unspaced letter is in three words
        size = _list_words(bag_for(packed), packed.data, packed.parts, listed)
        found.update(listed[:size].tobytes().decode(errors="ignore").split("\n")[:-1])
    return found
