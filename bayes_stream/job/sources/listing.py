"""Which files some names stand for, and which are passed over."""

import glob
import logging
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import IO
from urllib.parse import unquote

from bayes_stream.formats import storage
from bayes_stream.formats.reading.documents import DocumentReader
from bayes_stream.formats.reading.readers import (
    PROSE,
    Reader,
    format_of,
    open_reader,
    why_no_records,
)
from bayes_stream.formats.reading.records import Chunk, InputError
from bayes_stream.job.sources.base import Options

_UNFINISHED = re.compile(r"^[._~]|\.(tmp|temp|part|partial|crdownload|swp)$", re.IGNORECASE)
_NULL = "__HIVE_DEFAULT_PARTITION__"
_PROSE, _TO_LOOK_AT = (PROSE, "empty"), 20


def in_natural_order(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))


class Listing:
    """Of files, folders and globs, on any of Beam's file systems."""

    def __init__(self, patterns: Sequence[str], options: Options) -> None:
        self._patterns, self._options, self._wanted = patterns, options, options.likely_names
        self._out = options.out and os.path.join(os.path.realpath(options.out), "")
        self.passed: dict[str, str] = {}  # by path, what it is instead
        self.documents: dict[str, str] = {}  # by path, the folder that has a folder for each class
        self.partitions: dict[str, dict[str, str]] = {}  # by path, fields in folders such as a=1
        self._with_records: set[str] = set()

    def paths(self) -> list[str]:
        found = []
        for pattern in self._patterns:
            if not (own := self._matching(pattern)) and not self._options.follow:
                others = [f"{path} is {why}" for path, why in self.passed.items()][:3]
                raise InputError("; ".join([f"there is no input file at {pattern}", *others]))
            found += own
        return list({os.path.realpath(path): path for path in found}.values())

    def _matching(self, pattern: str) -> list[str]:
        if storage.is_remote(pattern):
            if storage.is_file(pattern):
                return [pattern]
            matched = in_natural_order(storage.matching(pattern))
            return self._among(matched) or self._in_folder(pattern.rstrip("/"))
        named, paths = os.path.exists(pattern), []
        for match in [pattern] if named else in_natural_order(glob.iglob(pattern, recursive=True)):
            # A link to a file may be pointed elsewhere, so only links to folders are followed.
            folder, name = os.path.split(match)
            if os.path.isdir(match):
                paths += self._in_folder(os.path.realpath(match))
            else:
                path = os.path.join(os.path.realpath(folder), name)
                paths += [path] if named else self._among([path])
        return paths

    def _among(self, paths: Iterable[str], root: str | None = None) -> list[str]:
        """Without our own output, and files that are hidden or that are being written."""
        kept = []
        for path in paths:
            if self._out and path.startswith(self._out):
                continue
            *folders, name = path.removeprefix(f"{root}/").split("/")
            if root and any(folder.startswith(".") for folder in folders):
                self.passed[f"{root}/{folders[0]}"] = "hidden, or has a hidden folder"
            elif _UNFINISHED.search(name):
                self.passed[path] = "hidden or temporary"
            else:
                kept.append(path)
        return kept

    def _in_folder(self, root: str) -> list[str]:
        paths = self._among(in_natural_order(storage.files_under(root)), root)
        inner = [path for path in paths if os.path.dirname(path) != root]
        if not self._is_by_class(root, inner):
            for path in inner:
                folders = (name.partition("=") for name in path[len(root) :].split("/")[:-1])
                self.partitions[path] = {
                    n: unquote(v).replace(_NULL, "") for n, _, v in folders if v
                }
            return [path for path in paths if self._is_input(path, ())]
        if root not in self.documents.values():
            logging.getLogger(__name__).info(
                "Each file in %s is a text, labelled by its folder", root
            )
        self.passed |= dict.fromkeys(set(paths) - set(inner), "in no class's folder")
        inner = [path for path in inner if path in self.documents or self._is_input(path, _PROSE)]
        self.documents |= dict.fromkeys(inner, root)
        return sorted(inner, key=lambda path: zlib.crc32(os.fsencode(path[len(root) :])))  # mixed

    def _is_by_class(self, root: str, inner: list[str]) -> bool:
        if len(set(map(os.path.dirname, inner))) < 2 or any(map(format_of, inner)):
            return False
        some = inner[:: len(inner) // _TO_LOOK_AT + 1]
        return root in self.documents.values() or 2 * sum(
            self._why_no_records(path) == _PROSE[0] for path in some
        ) > len(some)

    def _why_no_records(self, path: str) -> str | None:
        try:
            with storage.open_file(path) as file:
                return why_no_records(path, file, self._options.reading, self._wanted)
        except Exception as error:  # decoders raise whatever the stray bytes lead to
            return f"unreadable ({error})"

    def _is_input(self, path: str, also: Sequence[str]) -> bool:
        if format_of(path) or path in self._with_records:
            return True
        if (why := self._why_no_records(path)) and why not in also:
            self.passed[path] = why
            return False
        self._with_records.add(path)
        self.passed.pop(path, None)
        return True

    def completed(self, path: str, chunk: Chunk) -> Chunk:
        if not (fields := self.partitions.get(path)):
            return chunk
        return chunk._replace(records=[fields | r if type(r) is dict else r for r in chunk.records])

    def reader(self, path: str, name: str, file: IO[bytes]) -> Reader | DocumentReader:
        """`name` is what its records' places call it."""
        if root := self.documents.get(path):
            fields = [self._options.fields.parts.get(n, n) for n in ("id", "text", "label")]
            return DocumentReader(root, path, file, self._options.reading.encoding, fields)
        reader = open_reader(path, file, self._options.reading, self._wanted)
        reader.name = name
        return reader
