"""Pub/Sub subscriptions, which only a runner reads."""

from collections.abc import Sequence
from typing import Any

from bayes_stream.formats.reading.records import Chunk, InputError
from bayes_stream.job.sources.base import Options, Source
from bayes_stream.job.topics import Decoder, topics_in


class PubSub(Source):
    unbounded, rewinds = True, False

    @staticmethod
    def claims(name: str) -> bool:
        return name.startswith("pubsub://")

    @staticmethod
    def expand(pipeline: Any, names: Sequence[str], options: Options) -> list[Any]:
        import apache_beam as beam

        parts, decoder = [], Decoder(options.reading)
        for topic in topics_in(names):
            if unknown := topic.options.keys() - {"id_attribute", "timestamp_attribute"}:
                raise InputError(
                    f"Pub/Sub takes id_attribute and timestamp_attribute, not {unknown}"
                )
            messages = pipeline | f"Read {topic.name}" >> beam.io.ReadFromPubSub(
                subscription=f"projects/{topic.host}/subscriptions/{topic.name}",
                id_label=topic.options.get("id_attribute"),
                timestamp_attribute=topic.options.get("timestamp_attribute"),
            )
            decode = beam.Map(_decode, decoder).with_output_types(Any)
            parts.append(messages | f"Decode {topic.name}" >> decode)
        return parts


def _decode(value: bytes, decoder: Decoder) -> Chunk:
    return decoder.chunk("", [value], [0])
