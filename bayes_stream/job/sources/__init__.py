"""What a job reads. Each kind of source has its local reader and its Beam reader in one file."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from bayes_stream.formats.reading.records import Chunk
from bayes_stream.job.sources.base import Options, Source
from bayes_stream.job.sources.files import Files
from bayes_stream.job.sources.kafka import Kafka
from bayes_stream.job.sources.ledger import Ending
from bayes_stream.job.sources.pipes import Pipes
from bayes_stream.job.sources.pubsub import PubSub

__all__ = ["Files", "Inputs", "Options", "by_kind", "records_ahead"]

KINDS: list[type[Source]] = [PubSub, Kafka, Pipes, Files]  # the first to claim a name has it


def by_kind(names: Sequence[str]) -> dict[type[Source], list[str]]:
    """Files come first."""
    owners = [next(kind for kind in KINDS if kind.claims(name)) for name in names]
    kinds = (kind for kind in reversed(KINDS) if kind in owners)
    return {kind: [n for n, owner in zip(names, owners) if owner is kind] for kind in kinds}


def records_ahead(names: Sequence[str], options: Options) -> Iterator[Any]:
    chunks = (c for kind, own in by_kind(names).items() for c in kind.ahead(own, options))
    return (record for chunk in chunks for record in chunk.records)


class Inputs:
    """All of a local job's inputs. Files are read first, and then the others by turns."""

    def __init__(self, names: Sequence[str], options: Options) -> None:
        self._stored = dict(options.positions)
        self._sources = [kind(own, options) for kind, own in by_kind(names).items()]

    @property
    def share(self) -> float | None:
        return self._sources[0].share

    @property
    def is_live(self) -> bool:
        return any(source.is_live for source in self._sources)

    @property
    def positions(self) -> dict[str, Any]:
        return self._stored | {n: at for each in self._sources for n, at in each.positions.items()}

    def read(self, limit: int) -> list[Chunk]:
        chunks: list[Chunk] = []
        for source in self._sources:
            if (chunks := chunks + source.read(limit)) and type(source) is Files:
                break
        return chunks

    @property
    def outcomes(self) -> dict[str, str]:
        return self._sources[0].outcomes

    def again(self, places: Mapping[str, Collection[str]]) -> Iterator[Chunk]:
        return (chunk for source in self._sources for chunk in source.again(places))

    def read_doubtful(self) -> tuple[list[Chunk], dict[str, Ending]]:
        """With no endings unless all are files: only those can be read again."""
        chunks, endings = self._sources[0].read_doubtful()
        return chunks, endings if len(self._sources) == 1 else {}

    def acknowledge(self) -> None:
        for source in self._sources:
            source.acknowledge()

    def close(self) -> None:
        for source in self._sources:
            source.close()
