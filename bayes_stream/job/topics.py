"""Kafka and Pub/Sub addresses."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import fastavro

from bayes_stream.formats.reading.readers import Reading
from bayes_stream.formats.reading.records import Chunk, InputError, from_message
from bayes_stream.formats.reading.values import Conventions


class Topic(NamedTuple):
    scheme: str
    host: str  # Kafka's brokers, or Google Cloud's project
    name: str
    options: dict[str, str]  # after the "?": for Kafka's client, or Pub/Sub's attributes

    @classmethod
    def parse(cls, url: str) -> "Topic":
        parts = urlsplit(url)
        if not (is_topic(url) and parts.netloc and parts.path.strip("/")):
            raise InputError(
                f"a topic is kafka://HOST:PORT/TOPIC or pubsub://PROJECT/NAME, not {url}"
            )
        return cls(parts.scheme, parts.netloc, parts.path.strip("/"), dict(parse_qsl(parts.query)))

    @property
    def url(self) -> str:
        """Without the options, which may hold secrets."""
        return f"{self.scheme}://{self.host}/{self.name}"

    @property
    def place(self) -> str:
        """Its name in a checkpoint, which leaves out the brokers: they change their addresses."""
        return f"{self.scheme}:{self.name}"

    @property
    def client_settings(self) -> dict[str, Any]:
        return {"bootstrap.servers": self.host, **self.options}


def is_topic(name: str) -> bool:
    return name.startswith(("kafka://", "pubsub://"))


def topics_in(names: Sequence[str]) -> list[Topic]:
    topics = [Topic.parse(name) for name in names if is_topic(name)]
    for place, count in Counter(topic.place for topic in topics).items():
        if count > 1:
            raise InputError(f"{place} is named twice, and a job tells topics apart by name alone")
    return topics


class Decoder:
    """Messages' values to records."""

    def __init__(self, reading: Reading) -> None:
        path, self._prefix = reading.avro_schema, reading.avro_prefix
        self._schema = fastavro.parse_schema(json.loads(Path(path).read_bytes())) if path else None
        self._conventions = Conventions(reading.decimal, reading.day_first)

    def chunk(self, source: str, values: Sequence[bytes | None], offsets: Sequence[int]) -> Chunk:
        records = [from_message(value, self._schema, self._prefix) for value in values]
        size = sum(len(value or b"") for value in values)
        return Chunk(source, records, offsets, None, size, self._conventions)


def kafka_library() -> Any:
    try:
        import confluent_kafka
    except ImportError:
        raise InputError("Kafka needs the package's `kafka` extra: confluent-kafka") from None
    return confluent_kafka
