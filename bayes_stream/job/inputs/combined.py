"""All of a local job's inputs as one."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bayes_stream.formats.reading.readers import SAMPLE, Reading
from bayes_stream.formats.reading.records import Chunk, InputError, comparable
from bayes_stream.job.inputs.files import Files
from bayes_stream.job.inputs.kafka import Kafka
from bayes_stream.job.inputs.pipes import Stream
from bayes_stream.job.topics import is_topic, topics_in
from bayes_stream.learner.intake.layout import ROLES, Layout

_FILES = "files"


def likely_names(fields: Layout) -> set[str]:
    """Those that would mark a row as the header."""
    return {*map(comparable, [*ROLES, *fields.parts.values(), *(fields.features or ())])}


def _is_stream(name: str) -> bool:
    return name == "-" or (os.path.exists(name) and stat.S_ISFIFO(os.stat(name).st_mode))


def bytes_in_files(names: Sequence[str]) -> int:
    """Zero if any input is not a file."""
    if any(is_topic(name) or _is_stream(name) for name in names):
        return 0
    return sum(map(os.path.getsize, Files(names, Reading(), (), follow=False).paths))


class Inputs:
    """Files are read first, in the order given; then pipes and topics, by turns."""

    def __init__(
        self,
        names: Sequence[str],
        reading: Reading,
        fields: Layout,
        follow: bool = False,
        out: str | None = None,
        positions: Mapping[str, Any] | None = None,
    ) -> None:
        self._positions, self._follow = dict(positions or {}), follow
        wanted = likely_names(fields)
        patterns = [name for name in names if not is_topic(name) and not _is_stream(name)]
        self._files = Files(patterns, reading, wanted, follow, out, self._positions.get(_FILES))
        self._streams = [Stream(name, reading, wanted) for name in names if _is_stream(name)]
        self._topics: dict[str, Kafka] = {}
        for topic in topics_in(names):
            if topic.scheme != "kafka":
                raise InputError(
                    f"{topic.url} needs a runner, such as `-- --runner=DataflowRunner`"
                )
            stored = self._positions.get(topic.place)
            self._topics[topic.place] = Kafka(topic, reading, follow, stored)
        self._ahead: list[Chunk] = []
        self._follows_files = follow and bool(patterns)
        self._total_bytes = sum(map(os.path.getsize, self._files.paths)) if not follow else 0

    @property
    def share(self) -> float | None:
        """How much of the files has been read, unless they are followed."""
        return min(self._files.bytes_read / self._total_bytes, 1) if self._total_bytes else None

    @property
    def is_live(self) -> bool:
        """Whether more may come than there is now."""
        sources: list[Any] = [*self._streams, *self._topics.values()]
        return self._follows_files or not all(source.ended for source in sources)

    @property
    def positions(self) -> dict[str, Any]:
        """Just after all that `read` has returned."""
        topics = {name: topic.state for name, topic in self._topics.items()}
        return self._positions | topics | {_FILES: self._files.state}

    def samples(self) -> Iterator[Iterator[Chunk]]:
        """Each source's first chunks, which `read` will return too."""
        yield from self._files.samples()
        while sum(len(chunk.records) for chunk in self._ahead) < SAMPLE:
            chunks = self._read_live(SAMPLE)
            self._ahead += chunks
            if not chunks and (self._ahead or self._follow or not self.is_live):
                break
        yield from (iter([chunk]) for chunk in self._ahead)

    def read(self, limit: int) -> list[Chunk]:
        """About `limit` records at most, or none if there are no more for now."""
        if self._ahead:
            chunks, self._ahead = self._ahead, []
            return chunks
        if chunk := self._files.read(limit):
            return [chunk]
        return self._read_live(limit)

    def _read_live(self, limit: int) -> list[Chunk]:
        chunks = [chunk for stream in self._streams if (chunk := stream.read(limit))]
        return chunks + [chunk for topic in self._topics.values() for chunk in topic.read(limit)]

    def close(self) -> None:
        self._files.close()
        for topic in self._topics.values():
            topic.close()
