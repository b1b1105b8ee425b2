"""Kafka topics."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from bayes_stream.formats.reading.records import SAMPLE, Chunk
from bayes_stream.job.kafka.reader import Reader
from bayes_stream.job.messages import Decoder
from bayes_stream.job.sources.base import Options, Source
from bayes_stream.job.topics import Topic, topics_in


class Kafka(Source):
    unbounded, rewinds = True, False

    def __init__(self, names: Sequence[str], options: Options) -> None:
        self._topics, self._reading = topics_in(names), options.reading
        self._readers = {
            topic.place: Reader(
                topic,
                Decoder(topic, options.reading),
                options.positions.get(topic.place, {}),
                options.follow,
            )
            for topic in self._topics
        }

    @staticmethod
    def claims(name: str) -> bool:
        return name.startswith("kafka:")

    @staticmethod
    def starts(names: Sequence[str], options: Options) -> dict[str, Any]:
        open_ended = [
            n
            for n in names
            if (t := Topic.parse(n)).starts_at_the_end and t.place not in options.positions
        ]
        with closing(Kafka(open_ended, options)) as topics:
            return topics.positions

    def read(self, limit: int) -> list[Chunk]:
        return [chunk for reader in self._readers.values() for chunk in reader.read(limit)]

    @property
    def is_live(self) -> bool:
        return not all(reader.ended for reader in self._readers.values())

    @property
    def positions(self) -> dict[str, Any]:
        return {place: dict(reader.offsets) for place, reader in self._readers.items()}

    def again(self, places: Mapping[str, Collection[str]]) -> Iterator[Chunk]:
        for topic in self._topics:
            offsets, wanted = dict(self._readers[topic.place].offsets), set[str]()
            for number in offsets:
                if own := places.get(f"{topic.url}/{number}"):
                    offsets[number] = min(int(place.rpartition(":")[2]) for place in own)
                    wanted.update(own)
            lenient = topic._replace(options=topic.options | {"auto.offset.reset": "earliest"})
            with closing(Reader(lenient, Decoder(topic, self._reading), offsets, False)) as reader:
                while wanted and not reader.ended:
                    yield from (chunk.only(wanted) for chunk in reader.read(SAMPLE))

    def acknowledge(self) -> None:
        for reader in self._readers.values():
            reader.acknowledge(reader.offsets)

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

    @staticmethod
    def expand(pipeline: Any, names: Sequence[str], options: Options) -> list[Any]:
        import apache_beam as beam

        from bayes_stream.job.kafka.splittable import ReadLane

        if options.java_reader:
            return [_read_in_java(pipeline, topic, options) for topic in topics_in(names)]
        parts = []
        for topic in topics_in(names):
            topic.require_no_secrets()
            offsets = options.positions.get(topic.place, {})
            read = ReadLane(topic, Decoder(topic, options.reading), offsets, options.out)
            lanes = pipeline | f"Lanes of {topic.name}" >> beam.Create(range(read.lanes))
            parts.append(lanes | f"Read {topic.name}" >> beam.ParDo(read).with_output_types(Any))
        return parts


def _read_in_java(pipeline: Any, topic: Topic, options: Options) -> Any:
    """A runner's state of format 1 has its offsets in this reader."""
    import apache_beam as beam
    from apache_beam.io import kafka

    from bayes_stream.beam.sinks import runs_on_flink

    # On Flink the newer kind of read can emit nothing (apache/beam#20979).
    flags = ["--experiments=use_deprecated_read"] if runs_on_flink(pipeline) else None
    ours = {"auto.offset.reset": "earliest", "isolation.level": "read_committed"}
    messages = pipeline | f"Read {topic.name}" >> kafka.ReadFromKafka(
        ours | {"bootstrap.servers": topic.host} | topic.options,
        [topic.name],
        timestamp_policy=kafka.ReadFromKafka.create_time_policy,
        with_metadata=True,
        expansion_service=kafka.default_io_expansion_service(flags),
    )
    learnt = options.positions.get(topic.place, {})
    decode = beam.FlatMap(_decode, topic.url, Decoder(topic, options.reading), learnt)
    return messages | f"Decode {topic.name}" >> decode.with_output_types(Any)


def _decode(message: Any, url: str, decoder: Decoder, learnt: Mapping[str, int]) -> list[Chunk]:
    if message.offset < learnt.get(str(message.partition), 0):
        return []
    return [decoder.chunk(f"{url}/{message.partition}", [message.value], [message.offset])]
