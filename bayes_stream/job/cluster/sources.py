"""A cluster job's inputs, as Beam transforms."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.io import kafka
from apache_beam.io.filesystems import FileSystems

from bayes_stream.beam.packing import Placed
from bayes_stream.beam.sinks import runs_on_flink
from bayes_stream.formats import storage
from bayes_stream.formats.reading.readers import SAMPLE, Reading, format_of, open_reader
from bayes_stream.formats.reading.records import Chunk, InputError, blaming, from_message
from bayes_stream.formats.reading.values import Conventions
from bayes_stream.job.inputs.files import in_natural_order, is_finished
from bayes_stream.job.topics import Topic, value_schema


def matching_files(patterns: Sequence[str]) -> list[str]:
    paths: list[str] = []
    for pattern in patterns:
        pattern = pattern if storage.is_remote(pattern) else os.path.abspath(pattern)
        found = [file.path for file in FileSystems.match([pattern])[0].metadata_list]
        found = [p for p in found if storage.is_file(p) and (p == pattern or is_finished(p))]
        found = found or [
            p for p in storage.files_in(pattern, "") if format_of(p) and is_finished(p)
        ]
        if not found:
            raise InputError(f"there is no input file at {pattern}")
        paths += in_natural_order(found)
    return list(dict.fromkeys(paths))


def chunks_of(path: str, reading: Reading, wanted: set[str]) -> Iterator[Chunk]:
    with blaming(path), storage.open_file(path) as file:
        reader = open_reader(path, file, reading, wanted)
        while chunk := reader.read(SAMPLE, final=True):
            yield chunk


def _records_of(path: str, reading: Reading, wanted: set[str]) -> Iterator[Placed]:
    for chunk in chunks_of(path, reading, wanted):
        for record, place, raw in chunk.placed():
            yield Placed(record, chunk.source, place, raw, chunk.conventions)


def read_files(pipeline: Any, paths: list[str], reading: Reading, wanted: set[str]) -> Any:
    files = pipeline | "Files" >> beam.Create(paths)
    return files | "Read" >> beam.FlatMap(_records_of, reading, wanted).with_output_types(Any)


class _Decode(beam.DoFn):
    def __init__(self, topic: Topic, reading: Reading, learnt: Mapping[str, int]) -> None:
        self._url, self._schema = topic.url, value_schema(reading)
        self._prefix = reading.avro_prefix
        self._conventions = Conventions(reading.decimal, reading.day_first)
        self._learnt = {int(partition): offset for partition, offset in learnt.items()}

    def process(self, message: Any) -> list[Placed]:
        if isinstance(message, bytes):  # from Pub/Sub, which has no offsets
            value, source, offset = message, "", 0
        elif message.offset < self._learnt.get(message.partition, 0):
            return []
        else:
            value, offset = message.value, message.offset
            source = f"{self._url}/{message.partition}"
        record = from_message(value, self._schema, self._prefix)
        return [Placed(record, source, offset, None, self._conventions)]


def read_topic(pipeline: Any, topic: Topic, reading: Reading, learnt: Mapping[str, int]) -> Any:
    """`learnt` holds, by partition, the offsets that the job's starting state has already seen."""
    if topic.scheme == "pubsub":
        if unknown := topic.options.keys() - {"id_attribute", "timestamp_attribute"}:
            raise InputError(f"Pub/Sub takes id_attribute and timestamp_attribute, not {unknown}")
        read = beam.io.ReadFromPubSub(
            subscription=f"projects/{topic.host}/subscriptions/{topic.name}",
            id_label=topic.options.get("id_attribute"),
            timestamp_attribute=topic.options.get("timestamp_attribute"),
        )
    else:
        # On Flink the newer kind of read can emit nothing (apache/beam#20979).
        flags = ["--experiments=use_deprecated_read"] if runs_on_flink(pipeline) else None
        read = kafka.ReadFromKafka(
            {"auto.offset.reset": "earliest", "isolation.level": "read_committed"}
            | topic.client_settings,
            [topic.name],
            timestamp_policy=kafka.ReadFromKafka.create_time_policy,
            with_metadata=True,
            expansion_service=kafka.default_io_expansion_service(flags),
        )
    decode = beam.ParDo(_Decode(topic, reading, learnt)).with_output_types(Any)
    return pipeline | f"Read {topic.name}" >> read | f"Decode {topic.name}" >> decode
