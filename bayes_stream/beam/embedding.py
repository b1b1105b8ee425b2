"""Embed."""

from typing import Any

import apache_beam as beam

from bayes_stream.features.encoder import pinned
from bayes_stream.features.vectors import embeddings
from bayes_stream.learner.intake.cells import as_mapping, dig


class Embed(beam.PTransform):
    """Give each record a vector of its text, on any number of workers. The results are dicts.

    `AutoNB(embed=...)` does this by itself. Use this where other steps need the vectors too.

    Args:
        model: a sentence encoder for ONNX, by its Hugging Face name or its folder.
        text: the field with the text, which may be a dotted path.
        into: the field to add: a list of floats, or None if the record has no text.
    """

    def __init__(self, model: str, text: str = "text", into: str = "embedding") -> None:
        super().__init__()
        self._settings = pinned(model), text, into

    def expand(self, records: Any) -> Any:
        return records | beam.Map(_embedded, *self._settings)


def _embedded(record: Any, model: str, text: str, into: str) -> Any:
    if (fields := as_mapping(record)) is None:
        return record
    try:
        vectors = embeddings(model, [dig(fields, text)])
    except KeyError:
        vectors = {}
    return {**fields, into: vectors[0].tolist() if vectors else None}
