"""Pub/Sub subscriptions, which only a runner reads."""

from collections.abc import Sequence
from typing import Any

from bayes_stream.formats.reading.records import Chunk, InputError
from bayes_stream.job.messages import Decoder
from bayes_stream.job.sources.base import Options, Source
from bayes_stream.job.topics import topics_in


class PubSub(Source):
    unbounded, rewinds = True, False

    @staticmethod
    def claims(name: str) -> bool:
        return name.startswith("pubsub:")

    @staticmethod
    def expand(pipeline: Any, names: Sequence[str], options: Options) -> list[Any]:
        import apache_beam as beam

        from bayes_stream.beam.sinks import runs_on_flink

        if runs_on_flink(pipeline):  # apache/beam#27443
            raise InputError("Beam's Python cannot read Pub/Sub on Flink; use Dataflow, or Kafka")
        parts = []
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
            decode = beam.Map(_decode, Decoder(topic, options.reading)).with_output_types(Any)
            parts.append(messages | f"Decode {topic.name}" >> decode)
        return parts


def _decode(value: bytes, decoder: Decoder) -> Chunk:
    return decoder.chunk("", [value], [0])
