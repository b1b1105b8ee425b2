"""Predicting files from a job's folder."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from bayes_stream.formats.reading.records import Chunk, from_json
from bayes_stream.job.settings import Job, job_from, merged
from bayes_stream.job.sources import Inputs, Options
from bayes_stream.learner.serving import Served

_AT_ONCE = 10_000
_log = logging.getLogger(__name__)


def record_from(text: str, served: Served, key: str | None) -> Any:
    """A JSON record, or else the value of the job's text or its only feature."""
    if text.startswith("{") and type(record := from_json(text)) is dict:
        return record
    layout = served.layout
    types = dict.fromkeys(layout.features or ()) | served.types(key or "") | layout.types
    texts = [name for name, kind in types.items() if kind == "text"]
    return {(texts or (list(types) if len(types) == 1 else [layout.text or "text"]))[0]: text}


def settings_of(served: Served, reading: Mapping[str, Any], top: int | None = None) -> Job:
    """To read other files as a job did its own."""
    told = {"decimal": served.conventions.decimal, "day_first": served.conventions.day_first}
    stored = {"top": served.job.get("top"), "input": told}
    return job_from(merged(merged({}, stored), {"top": top, "input": reading}))


def chunks_in(names: Sequence[str], served: Served, job: Job) -> Iterator[Chunk]:
    with closing(Inputs(names, Options(job.input, served.layout, wary=False))) as inputs:
        while (chunks := inputs.read(_AT_ONCE)) or inputs.is_live:
            yield from chunks
        for path, why in inputs.outcomes.items():
            if why not in ("read", "nothing new"):
                _log.warning("Passed over %s: %s", path, why)


def predictions(
    folder: str,
    names: Sequence[str],
    said: Sequence[str],
    key: str | None,
    top: int | None,
    explain: bool,
    reading: Mapping[str, Any],
    allow_imports: bool,
) -> Iterator[list[dict[str, Any]]]:
    """In input order, some rows at a time. A record that will not do gives its place and why."""
    served = Served(folder, allow_imports, follow=False)
    job = settings_of(served, reading, top)
    if said:
        yield served.predict(
            [record_from(text, served, key) for text in said], key, job.top, explain
        )
    if names or not said:
        yield from _from_inputs(served, names or ["-"], job, key, explain)
    if unknown := served.unknown_fields:
        _log.warning(
            "Fields that the model has not learnt from: %s", ", ".join(sorted(unknown)[:30])
        )


def _from_inputs(
    served: Served, names: Sequence[str], job: Job, key: str | None, explain: bool
) -> Iterator[list[dict[str, Any]]]:
    for chunk in chunks_in(names, served, job):
        rows = served.predict(chunk.records, key, job.top, explain, chunk.conventions)
        for row, place in zip(rows, chunk.whole_places):
            if "error" in row:
                row["place"] = place
        yield rows
