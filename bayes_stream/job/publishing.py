"""Sending predictions to a topic, as JSON."""

import functools
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from bayes_stream.beam.sinks import in_columns
from bayes_stream.formats.avro import to_json
from bayes_stream.formats.predictions import Predictions
from bayes_stream.job.topics import Topic, kafka_library

_PATIENCE = 60_000  # milliseconds for a prediction to reach the broker


@functools.cache
def _producer(settings: tuple[tuple[str, Any], ...]) -> Any:
    ours = {"enable.idempotence": True, "message.timeout.ms": _PATIENCE, "log_level": 0}
    return kafka_library().Producer(ours | dict(settings))


class _ToKafka(beam.DoFn):
    """The broker has each prediction before its bundle finishes, so each arrives at least once.

    This needs no Java, unlike Beam's own writer, and saves a stage's wait for its bundle.
    """

    def __init__(self, topic: Topic) -> None:
        self._topic = topic

    def start_bundle(self) -> None:
        self._producer = _producer(tuple(self._topic.client_settings.items()))
        self._errors: list[Any] = []

    def process(self, predictions: Predictions) -> None:
        for count, row in enumerate(predictions.rows(), 1):
            key = row["key"] or None
            self._producer.produce(self._topic.name, to_json(row), key, on_delivery=self._delivered)
            if count % 10_000 == 0:
                self.finish_bundle()  # before the client's queue is full

    def _delivered(self, error: Any, _: Any) -> None:
        if error:
            self._errors.append(error)

    def finish_bundle(self) -> None:
        self._producer.flush()
        if self._errors:
            raise OSError(f"cannot publish to {self._topic.url}: {self._errors[0].str()}")


def _as_json(predictions: Predictions) -> Iterator[bytes]:
    return map(to_json, predictions.rows())


class Publish(beam.PTransform):
    def __init__(self, topic: Topic) -> None:
        super().__init__()
        self._topic = topic

    def expand(self, predictions: Any) -> Any:
        columns, topic = in_columns(predictions), self._topic
        if topic.scheme == "kafka":
            return columns | beam.ParDo(_ToKafka(topic))
        messages = columns | beam.FlatMap(_as_json).with_output_types(bytes)
        return messages | beam.io.WriteToPubSub(f"projects/{topic.host}/topics/{topic.name}")
