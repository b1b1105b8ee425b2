"""The file whose renaming commits a local job's output, state and input positions together."""

import zlib
from typing import Any

import msgspec

from bayes_stream.formats import state, storage
from bayes_stream.formats.checkpoints.logfile import damaged

NAME = "manifest.json"


class Manifest(msgspec.Struct):
    commit: int = 0
    log: str | None = None  # the file of checkpoint entries
    log_size: int = 0  # how much of it is committed
    log_waste: int = 0  # how much of that is superseded
    stamp: int = 0
    settings: dict[str, Any] = {}  # of the model and the policy
    job: dict[str, Any] = {}  # the other settings, and the layout that was inferred
    positions: dict[str, Any] = {}
    totals: dict[str, float] = {}
    to_publish: dict[str, str] = {}  # staged files and their names to be, within the job's folder
    format: int = state.VERSION  # of the log
    to_remove: list[str] = []
    last_files: dict[str, tuple[str, int]] = {}  # by output, its last file's name and size
    start: tuple[str, int] = ("", 0)  # what new keys start from, and a checksum of that
    corrected: bool = False  # whether the rejected rows are yet to be read again
    doubtful: dict[str, tuple[int, int]] = {}  # how files end whose last rows it took as whole
    before: Manifest | None = None  # to go back to, if they were not
    journal: int = 0  # the last of its server's journals that it covers
    files: list[str] = []  # the files, folders and globs that its run reads
    took: float = 0.0  # seconds, to learn and write


class _Envelope(msgspec.Struct):
    format: int
    checksum: int
    manifest: msgspec.Raw


def read(folder: str) -> Manifest | None:
    path = storage.join(folder, NAME)
    if (data := storage.read(path)) is None:
        return None
    try:
        state.check_version(msgspec.json.decode(data)["format"], f"the checkpoint {path}")
        envelope = msgspec.json.decode(data, type=_Envelope)
        if zlib.crc32(envelope.manifest) != envelope.checksum:
            raise damaged(path, "wrong checksum")
        stored = {"format": envelope.format} | msgspec.json.decode(envelope.manifest)
        return msgspec.convert(stored, Manifest)
    except (msgspec.DecodeError, UnicodeError, KeyError, TypeError) as error:
        raise damaged(path, error) from error


def write(folder: str, manifest: Manifest) -> None:
    body = msgspec.json.encode(manifest)
    envelope = _Envelope(state.VERSION, zlib.crc32(body), msgspec.Raw(body))
    storage.write(storage.join(folder, NAME), msgspec.json.encode(envelope))
