"""What a cluster job's folder says of how the job was launched."""

from typing import Any

import msgspec

from bayes_stream.formats import state, storage
from bayes_stream.formats.checkpoints.logfile import damaged

_NAME = "launch.json"


class Launch(msgspec.Struct):
    settings: dict[str, Any] = {}  # as in a local job's manifest
    job: dict[str, Any] = {}
    topics: list[str] = []
    offsets: dict[str, Any] = {}  # how far the starting state had read each source
    files: list[str] = []
    start: str | None = None  # what it started from
    java_reader: bool = False  # whether Beam's own Kafka reader holds the offsets, as in format 1
    format: int = state.VERSION


def read(folder: str) -> Launch | None:
    if (data := storage.read(path := storage.join(folder, _NAME))) is None:
        return None
    try:
        launch = msgspec.json.decode(data, type=Launch)
    except msgspec.DecodeError as error:
        raise damaged(path, error) from error
    state.check_version(launch.format, path)
    launch.java_reader |= launch.format < 2 and any("kafka:" in name for name in launch.topics)
    return launch


def write(folder: str, launch: Launch) -> None:
    storage.write(storage.join(folder, _NAME), msgspec.json.encode(launch))


def drain_request(folder: str) -> str:
    """A file that tells the job's readers to end."""
    return storage.join(folder, "drain")
