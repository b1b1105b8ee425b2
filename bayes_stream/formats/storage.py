"""Files on this machine, or on any of Beam's file systems if the path is a URL."""

import os
from pathlib import Path
from typing import IO, Any

Part = bytes | memoryview  # of a file; large ones are written as they are, rather than joined
_OBJECT_STORES = ("s3://", "gs://", "azfs://")


def is_remote(path: str) -> bool:
    return "://" in path


def _beam() -> Any:
    from apache_beam.io.filesystems import FileSystems  # slow, and local commands do without

    return FileSystems


def configure(arguments: list[str]) -> None:
    """With Beam's options for its file systems, such as --s3_endpoint_url."""
    from apache_beam.options.pipeline_options import PipelineOptions

    _beam().set_options(PipelineOptions(arguments))


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def files_in(folder: str, suffix: str = ".avro", start: str = "") -> dict[str, int]:
    """The size of each file, by path, in order. A missing folder has none."""
    if is_remote(folder):
        (match,) = _beam().match([join(folder, f"{start}*{suffix}")])
        return dict(sorted((file.path, file.size_in_bytes) for file in match.metadata_list))
    if not os.path.isdir(folder):
        return {}
    found = (e for e in os.scandir(folder) if e.name.endswith(suffix) and e.name.startswith(start))
    return dict(sorted((entry.path, entry.stat().st_size) for entry in found))


def matching(pattern: str) -> list[str]:
    (match,) = _beam().match([pattern])
    return [file.path for file in match.metadata_list if not file.path.endswith("/")]


def files_under(folder: str) -> list[str]:
    if is_remote(folder):
        return matching(join(folder, "**"))
    walk = os.walk(folder, followlinks=True)
    paths = (os.path.join(parent, name) for parent, _, names in walk for name in names)
    return list(filter(os.path.isfile, paths))


def is_file(path: str) -> bool:
    return _beam().exists(path) if is_remote(path) else os.path.isfile(path)


def exists(path: str) -> bool:
    return bool(is_file(path) or files_in(path, "")) if is_remote(path) else os.path.exists(path)


def open_file(path: str) -> IO[bytes]:
    return (
        _beam().open(path, compression_type="uncompressed") if is_remote(path) else open(path, "rb")
    )


def read(path: str) -> bytes | None:
    """None if there is no such file."""
    if not is_file(path):
        return None
    with open_file(path) as file:
        return file.read()


def write(path: str, *parts: Part) -> None:
    """Make or replace a file, so that readers see all of it or none and a crash loses neither."""
    folder, _, name = path.rpartition("/")
    temporary = join(folder or ".", f".{name}.{os.urandom(4).hex()}.tmp")
    if is_remote(path):
        at_once = path.startswith(_OBJECT_STORES)  # they show an object only when it is whole
        with _beam().create(
            path if at_once else temporary, compression_type="uncompressed"
        ) as file:
            file.write(b"".join(parts))
        if not at_once:
            _beam().rename([temporary], [path])
        return
    Path(temporary).parent.mkdir(parents=True, exist_ok=True)
    try:
        append(temporary, *parts)
        replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def append(path: str | Path, *parts: Part) -> None:
    with open(path, "ab") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())


def replace(source: str | Path, target: str | Path) -> None:
    os.replace(source, target)
    sync(Path(target).parent)


def sync(path: Path) -> None:
    """A folder, so that its files' names are on disk."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def delete(path: str) -> None:
    if not is_remote(path):
        Path(path).unlink(missing_ok=True)
    elif is_file(path):
        _beam().delete([path])
