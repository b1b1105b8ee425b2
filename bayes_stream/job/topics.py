"""Kafka and Pub/Sub addresses, and the secrets that they refer to."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bayes_stream.formats.reading.records import InputError

_ADDRESS = re.compile(r"(kafka|pubsub)://([^/?@]+)/+([^?@]*[^?@/])/*(?:\?(.*))?", re.DOTALL)
_SECRET = re.compile(r"password|secret|passphrase|user\.info|key\.pem|(jaas|oauthbearer)\.config")
_REFERENCES = ("env:", "file:")


class Topic(NamedTuple):
    scheme: str
    host: str  # Kafka's brokers, or Google Cloud's project
    name: str
    options: dict[str, str]  # after the "?": for Kafka's clients, or Pub/Sub's attributes

    @classmethod
    def parse(cls, url: str) -> Topic:
        if not (parts := _ADDRESS.fullmatch(url)):  # it may hold a secret, so it is not repeated
            raise InputError(
                "a topic is kafka://HOST:PORT/TOPIC or pubsub://PROJECT/NAME, with any settings,"
                " such as a user's name, after a ?"
            )
        pairs = [pair.partition("=") for pair in (parts[4] or "").split("&") if pair]
        if not all(equals for _, equals, _ in pairs):
            raise InputError("a topic's setting is NAME=VALUE; write an & in a value as %26")
        return cls(parts[1], parts[2], parts[3], {name: unquote(v) for name, _, v in pairs})

    def __repr__(self) -> str:
        return self.url

    @property
    def url(self) -> str:
        """Without the options, which may hold secrets."""
        return f"{self.scheme}://{self.host}/{self.name}"

    @property
    def place(self) -> str:
        """Its name in a checkpoint, which leaves out the brokers: they change their addresses."""
        return f"{self.scheme}:{self.name}"

    @property
    def starts_at_the_end(self) -> bool:
        return self.options.get("auto.offset.reset") == "latest"

    def option(self, name: str) -> str | None:
        """Its value, from this machine's environment or files if it refers to them."""
        value = self.options.get(name)
        if value is None or not value.startswith(_REFERENCES):
            return value
        kind, _, where = value.partition(":")
        try:
            return os.environ[where] if kind == "env" else Path(where).read_text().rstrip("\r\n")
        except KeyError, OSError:
            raise InputError(f"{name} of {self.url} is in {value}, which is not there") from None

    def require_no_secrets(self) -> None:
        """A runner stores a job's graph, and shows it."""
        for name, value in self.options.items():
            if (_SECRET.search(name) or ("://" in value and "@" in value)) and not value.startswith(
                _REFERENCES
            ):
                raise InputError(
                    f"{name} of {self.url} would be stored in the job's graph. Write"
                    f" {name}=env:NAME or {name}=file:PATH, and give the workers that."
                )


def is_topic(name: str) -> bool:
    return name.startswith(("kafka:", "pubsub:"))


def topics_in(names: Sequence[str]) -> list[Topic]:
    topics = [Topic.parse(name) for name in names if is_topic(name)]
    for place, count in Counter(topic.place for topic in topics).items():
        if count > 1:
            raise InputError(f"{place} is named twice, and a job tells topics apart by name alone")
    return topics
