"""Whether a field that has a part's name also has such values. If not, it is an ordinary field."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any

import msgspec

from bayes_stream.formats.reading.names import field_form
from bayes_stream.formats.reading.records import SAMPLE
from bayes_stream.formats.reading.values import Conventions, is_missing, to_micros, to_number
from bayes_stream.learner.intake.layout import Layout

_FEW, _ENOUGH = 3, 20  # records
_MOST_DISTINCT = 0.9  # of a key's values
_CONTENTS_PER_ID = 5
_YEAR_1973 = 1e8  # seconds; a smaller number is seldom a time
MISFITS = {
    "key": "nearly every value is different",
    "id": "many different records share each value",
    "time": "it holds no times",
    "text": "it holds only numbers",
}


def _fits(convert: Any, value: Any) -> bool:
    try:
        convert(value, Conventions(".", day_first=True))
    except ValueError:
        return False
    return True


def _given(values: Iterable[Any]) -> list[Any]:
    return [v for v in values if v is not None and not (type(v) is str and is_missing(v))]


def count_times(values: Iterable[Any]) -> tuple[int, int]:
    """How many of the first values are times, and how many are something else."""
    some = _given(islice(values, SAMPLE))
    times = (
        sum(_fits(to_micros, value) for value in some[:100]) * len(some) // max(len(some[:100]), 1)
    )
    return times, len(some) - times


def holds_no_times(times: int, others: int, records: int) -> bool:
    """A few strays are bad times. It takes a column of them to be something else."""
    return others > times and others >= max(_FEW, records / 4)


def _are_amounts(values: Sequence[Any]) -> bool:
    """Small numbers in no order, as durations are."""
    if len(values) < _ENOUGH or not all(_fits(to_number, value) for value in values):
        return False
    numbers = [to_number(value, Conventions(".")) or 0 for value in values]
    falls = sum(b < a for a, b in pairwise(numbers))
    is_date = all(1.9e7 < number < 2.2e7 for number in numbers)  # such as 20240131
    return max(numbers) < _YEAR_1973 and not is_date and 5 * falls > len(numbers)


def _is_unique(values: Iterator[Any]) -> bool:
    """It reads on until it can tell: the first thousand records may be of as many keys."""
    seen, count = set(), 0
    for count, value in enumerate(values, 1):
        seen.add(hash(str(value)))
        if count >= SAMPLE and len(seen) < _MOST_DISTINCT * count:
            break
    return count >= _ENOUGH and len(seen) >= _MOST_DISTINCT * count


def _is_shared(rows: Sequence[dict[str, Any]], id: str, label: str) -> bool:
    contents = [
        (str(row[id]), str([v for name, v in row.items() if name not in (id, label) and v != ""]))
        for row in rows
        if row.get(id) not in (None, "")
    ]
    has_late_labels = any(content == "[]" for _, content in contents)
    counts = Counter(id for id, _ in set(contents))
    crowded = counts.total() >= max(_CONTENTS_PER_ID * len(counts), _ENOUGH)
    return crowded and not has_late_labels and all(row.get(label) not in (None, "") for row in rows)


def fitted(layout: Layout, records: Iterator[Any], needs_times: bool) -> Layout:
    """The layout, with the names that these records show to be `ordinary`."""
    records = (record for record in records if type(record) is dict)
    rows, named = list(islice(records, SAMPLE)), set(map(field_form, layout.parts.values()))
    names = {field_form(name): name for name in dict.fromkeys(chain.from_iterable(rows))}
    guessed = {r: names[r] for r in MISFITS if r in names.keys() - named and not getattr(layout, r)}
    values = {role: _given(row.get(name) for row in rows) for role, name in guessed.items()}
    label, ordinary = names.get(field_form(layout.label or "label"), ""), []
    others = names.keys() - {"label", *MISFITS, *named}
    if (texts := values.get("text")) and others and all(_fits(to_number, v) for v in texts):
        ordinary += ["text"] * (len(texts) >= _ENOUGH)
    is_table = others and not layout.text and ("text" not in guessed or ordinary)
    if (times := values.get("time")) and not needs_times:
        misfits = holds_no_times(*count_times(times), len(rows))
        ordinary += ["time"] * bool(misfits or (is_table and _are_amounts(times)))
    if "id" in guessed and not layout.edits and _is_shared(rows, guessed["id"], label):
        ordinary.append("id")
    if key := guessed.get("key"):
        keys = (row[key] for row in chain(rows, records) if row.get(key) not in (None, ""))
        ordinary += ["key"] * _is_unique(keys)
    return msgspec.structs.replace(layout, ordinary=sorted({*layout.ordinary, *ordinary}))
