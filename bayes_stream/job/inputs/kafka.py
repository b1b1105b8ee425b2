"""Reading Kafka on one machine."""

import time
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from bayes_stream.formats.reading.readers import Reading
from bayes_stream.formats.reading.records import Chunk, InputError, from_message
from bayes_stream.formats.reading.values import Conventions
from bayes_stream.job.topics import Topic, kafka_library, value_schema

_PATIENCE = 10.0  # seconds to wait for a broker
_REFRESH = 30.0  # seconds between looks for new partitions


class Kafka:
    """A topic, from the offsets in the job's checkpoint or else from its start."""

    def __init__(
        self, topic: Topic, reading: Reading, follow: bool, stored: Mapping[str, int] | None
    ):
        self._kafka, self._topic, self._reading = kafka_library(), topic, reading
        self._schema, self._follow = value_schema(reading), follow
        self._offsets = {int(partition): offset for partition, offset in (stored or {}).items()}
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
        records = [from_message(value, self._schema, self._reading.avro_prefix) for value in values]
        conventions = Conventions(self._reading.decimal, self._reading.day_first)
        size = sum(len(value or b"") for value in values)
        return Chunk(f"{self._topic.url}/{partition}", records, offsets, None, size, conventions)

    def close(self) -> None:
        self._consumer.close()
