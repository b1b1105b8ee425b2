"""Connecting to a broker."""

import time
from typing import Any

from bayes_stream.formats.reading.records import InputError
from bayes_stream.job.messages import REGISTRY, REGISTRY_LOGIN
from bayes_stream.job.topics import Topic

PATIENCE = 10.0  # seconds to wait for a broker
READERS = "readers"
_NOT_THE_CLIENTS = {REGISTRY, REGISTRY_LOGIN, READERS}


def library() -> Any:
    try:
        import confluent_kafka
    except ImportError:
        raise InputError("Kafka needs the package's `kafka` extra: confluent-kafka") from None
    return confluent_kafka


def connected(kind: str, topic: Topic, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
    """A "Consumer" or a "Producer" that a broker has answered."""
    if "sasl.jaas.config" in topic.options:
        raise InputError("write sasl.username and sasl.password in place of sasl.jaas.config")
    kafka, errors = library(), list[Any]()
    given = {name: topic.option(name) for name in topic.options.keys() - _NOT_THE_CLIENTS}
    ours = {"bootstrap.servers": topic.host, "log_level": 0, "error_cb": errors.append}
    try:
        client = getattr(kafka, kind)(defaults | given | ours | fixed)
    except kafka.KafkaException as error:
        raise InputError(f"bad setting for {topic.url}: {error.args[0].str()}") from None
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            client.list_topics(topic.name, 1)
            return client
        except kafka.KafkaException as error:
            client.poll(0)  # which brings the cause
            if refusals := [each for each in errors if each.name() == "_AUTHENTICATION"]:
                raise InputError(f"{topic.url} refused the login: {refusals[0].str()}") from None
            if time.monotonic() > deadline:
                cause = (errors or error.args)[0].str()
                raise InputError(f"cannot reach {topic.url}: {cause}") from None
