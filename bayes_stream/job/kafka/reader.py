"""Reading a topic from offsets that the job keeps."""

import logging
import time
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from bayes_stream.formats.reading.records import Chunk, InputError
from bayes_stream.job.kafka.clients import PATIENCE, connected, library
from bayes_stream.job.messages import Decoder
from bayes_stream.job.topics import Topic

Offsets = dict[str, int]  # of the next message, by partition
_REFRESH = 10.0  # seconds between looks for new partitions
_SETTINGS = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
}


class Reader:
    """Of `lanes` readers, each takes the partitions whose numbers leave its `lane` as remainder."""

    def __init__(
        self,
        topic: Topic,
        decoder: Decoder,
        offsets: Mapping[str, int],
        follow: bool,
        lane: int = 0,
        lanes: int = 1,
    ) -> None:
        self._topic, self._decoder, self._follow = topic, decoder, follow
        self._kafka, self._lane, self._lanes = library(), lane, lanes
        self.offsets = {number: at for number, at in offsets.items() if int(number) % lanes == lane}
        self.behind: dict[int, int] = {}  # partitions with more to read, and their latest times
        self._consumer = connected("Consumer", topic, {"group.id": "bayes-stream"}, _SETTINGS)
        self._ends: dict[int, int] = {}  # by partition, when it was first met
        self._told: tuple[Offsets, float] = {}, 0.0
        self._assign(first=True)

    def _assign(self, first: bool = False) -> None:
        kafka, name = self._kafka, self._topic.name
        self._assigned_at = self._heard_at = time.monotonic()
        try:
            found = self._consumer.list_topics(name, PATIENCE).topics[name]
            if found.error:
                raise kafka.KafkaException(found.error)
            is_new = first and not self.offsets and self._lanes == 1  # lanes are told their starts
            for number in found.partitions.keys() - self._ends.keys():
                if number % self._lanes == self._lane:
                    self._take_on(kafka.TopicPartition(name, number), is_new)
        except kafka.KafkaException as error:
            if first:
                raise InputError(f"cannot read {self._topic.url}: {error.args[0].str()}") from None

    def _take_on(self, partition: Any, is_new: bool) -> None:
        number, reset = partition.partition, self._topic.options.get("auto.offset.reset")
        first, end = self._consumer.get_watermark_offsets(partition, PATIENCE)
        at = self.offsets.get(str(number), end if is_new and reset == "latest" else first)
        if not first <= at <= end:
            if not reset:
                raise InputError(
                    f"{self._topic.url} partition {number} holds offsets {first} to {end}, but"
                    f" this job is at {at}: records expired unread, or the topic was made anew."
                    " To go on regardless, add ?auto.offset.reset=earliest."
                )
            at = end if reset == "latest" else first
        partition.offset = self.offsets[str(number)] = at
        self._consumer.incremental_assign([partition])
        self._ends[number] = end
        if at < end:
            self.behind[number] = 0

    @property
    def ended(self) -> bool:
        return not self._follow and not self.behind

    def read(self, limit: int) -> list[Chunk]:
        if self.ended:
            return []
        if self._follow and time.monotonic() - self._assigned_at > _REFRESH:
            self._assign()
        received = self._consumer.consume(min(limit, 10_000), 0.02)
        if received:
            self._heard_at = time.monotonic()
        elif not self._follow and time.monotonic() - self._heard_at > 3 * PATIENCE:
            raise InputError(f"cannot read {self._topic.url}: the broker has stopped answering")
        messages = [message for message in received if not message.error()]
        messages.sort(key=lambda message: message.partition())
        chunks = [
            self._chunk(n, list(run)) for n, run in groupby(messages, lambda m: m.partition())
        ]
        for message in received if len(messages) < len(received) else ():
            self._heed(message)
        return chunks

    def _heed(self, message: Any) -> None:
        if (error := message.error()) and error.name() == "_PARTITION_EOF":
            self.behind.pop(message.partition(), None)
        elif error and not error.retriable():
            raise InputError(f"cannot read {self._topic.url}: {error.str()}")

    def _chunk(self, partition: int, messages: list[Any]) -> Chunk:
        values, offsets = [m.value() for m in messages], [m.offset() for m in messages]
        times = [max(message.timestamp()[1], 0) * 1000 for message in messages]
        chunk = self._decoder.chunk(f"{self._topic.url}/{partition}", values, offsets)
        self.offsets[str(partition)], self.behind[partition] = offsets[-1] + 1, times[-1]
        if not self._follow and offsets[-1] + 1 >= self._ends[partition]:
            del self.behind[partition]
        return chunk._replace(
            timestamps=[time for time, value in zip(times, values) if value is not None],
            reached={f"{self._topic.place}/{partition}": offsets[-1] + 1},
        )

    def has_news_for_its_group(self) -> bool:
        """True at most once in some seconds."""
        told, when = self._told
        if (
            "group.id" not in self._topic.options
            or told == self.offsets
            or time.monotonic() - when < _REFRESH / 2
        ):
            return False
        self._told = dict(self.offsets), time.monotonic()
        return True

    def acknowledge(self, offsets: Offsets) -> None:
        """Tell the broker how far a named group has got, for those who watch its lag."""
        if "group.id" in self._topic.options and offsets:
            at = [self._kafka.TopicPartition(self._topic.name, int(n), offsets[n]) for n in offsets]
            try:
                self._consumer.commit(offsets=at, asynchronous=False)
            except self._kafka.KafkaException as error:
                message = "cannot commit the group's offsets for %s: %s"
                logging.getLogger(__name__).warning(message, self._topic.url, error.args[0].str())

    def close(self) -> None:
        self._consumer.close()
