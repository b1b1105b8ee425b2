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
    offsets: dict[str, dict[str, int]] = {}  # that the starting state had already learnt
    format: int = state.VERSION


def read(folder: str) -> Launch | None:
    if (data := storage.read(path := storage.join(folder, _NAME))) is None:
        return None
    try:
        launch = msgspec.json.decode(data, type=Launch)
    except msgspec.DecodeError as error:
        raise damaged(path, error) from error
    state.check_version(launch.format, path)
    return launch


def write(folder: str, launch: Launch) -> None:
    storage.write(storage.join(folder, _NAME), msgspec.json.encode(launch))
