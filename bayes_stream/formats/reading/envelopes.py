"""Records that come as a list within one object, as a web API gives a page of them."""

from collections.abc import Collection
from typing import Any

from bayes_stream.formats.reading.names import field_form
from bayes_stream.formats.reading.records import Chunk


def list_of_records(record: Any, wanted: Collection[str]) -> str | None:
    """The field that holds them, if the object itself has nothing that a job wants."""
    if type(record) is not dict:
        return None
    if any(field_form(name) == want.partition(".")[0] for name in record for want in wanted):
        return None
    lists = [name for name, v in record.items() if type(v) is list and v and type(v[0]) is dict]
    fitting = [name for name in lists if any(field_form(n) in wanted for n in record[name][0])]
    return max(fitting, key=lambda name: len(record[name]), default=None)


def opened(chunk: Chunk, field: str) -> Chunk:
    records, places = list[Any](), list[str]()
    for page, place in zip(chunk.records, chunk.whole_places):
        inner = page[field] if type(page) is dict and type(page.get(field)) is list else [page]
        records += inner
        places += (f"{place}.{number}" for number in range(1, len(inner) + 1))
    return chunk._replace(records=records, places=places, raws=None)
