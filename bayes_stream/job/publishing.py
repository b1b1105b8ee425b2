"""Sending predictions to a topic, as JSON."""

import functools
from collections.abc import Iterable
from typing import Any

import apache_beam as beam

from bayes_stream.beam.sinks import runs_locally, runs_on_flink
from bayes_stream.formats.avro import to_json
from bayes_stream.job.kafka.clients import connected
from bayes_stream.job.topics import Topic

_PATIENCE = 60_000  # milliseconds for a prediction to reach the broker


@functools.cache
def _producer(url: str, options: tuple[tuple[str, str], ...]) -> Any:
    defaults = {"enable.idempotence": True, "message.timeout.ms": _PATIENCE}
    return connected("Producer", Topic.parse(url)._replace(options=dict(options)), defaults, {})


class _ToKafka(beam.DoFn):
    """The broker has each prediction before its bundle finishes, so each arrives at least once.

    This needs no Java, unlike Beam's own writer, and saves a stage's wait for its bundle.
    """

    def __init__(self, topic: Topic) -> None:
        self._topic = topic

    def start_bundle(self) -> None:
        self._producer = _producer(self._topic.url, tuple(self._topic.options.items()))
        self._errors: list[Any] = []

    def process(self, row: Any) -> None:
        key = row["key"] or None
        self._producer.produce(self._topic.name, to_json(row), key, on_delivery=self._delivered)
        if len(self._producer) >= 10_000:
            self.finish_bundle()  # before the client's queue is full

    def _delivered(self, error: Any, _: Any) -> None:
        if error:
            self._errors.append(error)

    def finish_bundle(self) -> None:
        self._producer.flush()
        if self._errors:
            raise OSError(f"cannot publish to {self._topic.url}: {self._errors[0].str()}")


def publish_now(rows: Iterable[Any], topic: Topic) -> None:
    (sender := _ToKafka(topic)).start_bundle()
    for row in rows:
        sender.process(row)
    sender.finish_bundle()


def _message(row: Any) -> bytes:
    """A function that Beam can send to workers by name, as it cannot an encoder."""
    return to_json(row)


class Publish(beam.PTransform):
    def __init__(self, topic: Topic) -> None:
        super().__init__()
        self._topic = topic

    def expand(self, predictions: Any) -> Any:
        topic = self._topic
        if not runs_locally(predictions.pipeline):
            topic.require_no_secrets()
        if topic.scheme == "pubsub" and runs_on_flink(predictions.pipeline):  # apache/beam#27443
            raise ValueError("Beam's Python cannot write to Pub/Sub on Flink; publish to Kafka")
        if topic.scheme == "kafka":
            return predictions | beam.ParDo(_ToKafka(topic))
        messages = predictions | beam.Map(_message).with_output_types(bytes)
        return messages | beam.io.WriteToPubSub(f"projects/{topic.host}/topics/{topic.name}")
