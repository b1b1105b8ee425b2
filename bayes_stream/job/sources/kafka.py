"""Kafka topics."""

import time
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from bayes_stream.formats.reading.records import Chunk, InputError
from bayes_stream.job.sources.base import Options, Source
from bayes_stream.job.topics import Decoder, Topic, kafka_library, topics_in

_PATIENCE = 10.0  # seconds to wait for a broker
_REFRESH = 30.0  # seconds between looks for new partitions


class Kafka(Source):
    unbounded = True

    def __init__(self, names: Sequence[str], options: Options) -> None:
        self._readers = {topic.place: _Reader(topic, options) for topic in topics_in(names)}

    @staticmethod
    def claims(name: str) -> bool:
        return name.startswith("kafka://")

    def read(self, limit: int) -> list[Chunk]:
        return [chunk for reader in self._readers.values() for chunk in reader.read(limit)]

    @property
    def is_live(self) -> bool:
        return not all(reader.ended for reader in self._readers.values())

    @property
    def positions(self) -> dict[str, Any]:
        return {place: reader.state for place, reader in self._readers.items()}

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

    @staticmethod
    def expand(pipeline: Any, names: Sequence[str], options: Options) -> list[Any]:
        import apache_beam as beam
        from apache_beam.io import kafka

        from bayes_stream.beam.sinks import runs_on_flink

        # On Flink the newer kind of read can emit nothing (apache/beam#20979).
        flags = ["--experiments=use_deprecated_read"] if runs_on_flink(pipeline) else None
        parts, decoder = [], Decoder(options.reading)
        for topic in topics_in(names):
            messages = pipeline | f"Read {topic.name}" >> kafka.ReadFromKafka(
                {"auto.offset.reset": "earliest", "isolation.level": "read_committed"}
                | topic.client_settings,
                [topic.name],
                timestamp_policy=kafka.ReadFromKafka.create_time_policy,
                with_metadata=True,
                expansion_service=kafka.default_io_expansion_service(flags),
            )
            decode = beam.FlatMap(_decode, topic.url, decoder, _offsets(topic, options))
            parts.append(messages | f"Decode {topic.name}" >> decode.with_output_types(Any))
        return parts


def _offsets(topic: Topic, options: Options) -> dict[int, int]:
    return {int(number): at for number, at in options.positions.get(topic.place, {}).items()}


def _decode(message: Any, url: str, decoder: Decoder, learnt: Mapping[int, int]) -> list[Chunk]:
    if message.offset < learnt.get(message.partition, 0):
        return []
    return [decoder.chunk(f"{url}/{message.partition}", [message.value], [message.offset])]


class _Reader:
    """A topic, from the offsets in the job's checkpoint or else from its start."""

    def __init__(self, topic: Topic, options: Options) -> None:
        self._kafka, self._topic, self._follow = kafka_library(), topic, options.follow
        self._decoder, self._offsets = Decoder(options.reading), _offsets(topic, options)
        ours: dict[str, Any] = {"enable.auto.commit": False, "enable.partition.eof": True}
        ours |= {
            "log_level": 0,
            "auto.offset.reset": "error",
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,
        }
        self._consumer = self._kafka.Consumer(
            {"group.id": "bayes-stream"} | topic.client_settings | ours
        )
        self._partitions: set[int] = set()
        self._ends: dict[int, int] = {}  # of the partitions that have yet to be read that far
        self._assign()

    def _assign(self) -> None:
        kafka, name = self._kafka, self._topic.name
        self._assigned_at = self._heard_at = time.monotonic()
        try:
            found = self._consumer.list_topics(name, _PATIENCE).topics[name]
            if found.error:
                raise kafka.KafkaException(found.error)
            for number in found.partitions.keys() - self._partitions:
                partition = kafka.TopicPartition(name, number)
                first, end = self._consumer.get_watermark_offsets(partition, _PATIENCE)
                reset = self._topic.options.get("auto.offset.reset")
                start = end if reset == "latest" else first
                partition.offset = self._offsets.setdefault(number, start)
                if reset and not first <= partition.offset <= end:
                    partition.offset = start
                if not first <= partition.offset <= end:
                    raise InputError(
                        f"{self._topic.url} partition {number} holds offsets {first} to {end}, but"
                        f" this job is at {partition.offset}: records expired unread, or the topic"
                        " was made anew. To go on regardless, add ?auto.offset.reset=earliest."
                    )
                if partition.offset < end:
                    self._ends[number] = end
                self._consumer.incremental_assign([partition])
                self._partitions.add(number)
        except kafka.KafkaException as error:
            if not self._partitions:
                raise InputError(f"cannot read {self._topic.url}: {error.args[0].str()}") from None

    @property
    def state(self) -> dict[str, int]:
        return {str(partition): offset for partition, offset in self._offsets.items()}

    @property
    def ended(self) -> bool:
        return not self._follow and not self._ends

    def read(self, limit: int) -> list[Chunk]:
        if self.ended:
            return []
        if self._follow and time.monotonic() - self._assigned_at > _REFRESH:
            self._assign()
        received = self._consumer.consume(min(limit, 10_000), 0.02)
        if received:
            self._heard_at = time.monotonic()
        elif not self._follow and time.monotonic() - self._heard_at > 3 * _PATIENCE:
            raise InputError(f"cannot read {self._topic.url}: the broker has stopped answering")
        messages = [message for message in received if self._is_record(message)]
        messages.sort(key=lambda message: message.partition())
        return [self._chunk(n, list(run)) for n, run in groupby(messages, lambda m: m.partition())]

    def _is_record(self, message: Any) -> bool:
        if not (error := message.error()):
            return True
        if error.code() == self._kafka.KafkaError._PARTITION_EOF:
            self._ends.pop(message.partition(), None)
        elif not error.retriable():
            raise InputError(f"cannot read {self._topic.url}: {error.str()}")
        return False

    def _chunk(self, partition: int, messages: list[Any]) -> Chunk:
        values, offsets = [m.value() for m in messages], [m.offset() for m in messages]
        self._offsets[partition] = offsets[-1] + 1
        if offsets[-1] + 1 >= self._ends.get(partition, 0):
            self._ends.pop(partition, None)
        return self._decoder.chunk(f"{self._topic.url}/{partition}", values, offsets)

    def close(self) -> None:
        self._consumer.close()
