"""What every kind of input offers."""

import abc
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bayes_stream.formats.reading.names import field_form
from bayes_stream.formats.reading.records import Chunk, InputError, Reading
from bayes_stream.job.sources.ledger import Ending
from bayes_stream.learner.intake.layout import ROLES, Layout


class Options(NamedTuple):
    reading: Reading = Reading()
    fields: Layout = Layout()
    follow: bool = False
    out: str | None = None  # the job's own folder, which is no input
    positions: Mapping[str, Any] = {}  # how far its starting state has read, by source
    wary: bool = True  # of learning a row twice or in part; if not, all of each file is just read
    java_reader: bool = False  # as in a launch

    @property
    def likely_names(self) -> set[str]:
        """Those that would mark a row as the header."""
        return {*map(field_form, [*ROLES, *self.fields.named])}


class Source(abc.ABC):
    """The inputs of one kind. An instance reads them on this machine, and `expand` on a runner."""

    unbounded = False  # on a runner
    rewinds = True  # whether a job that starts afresh would read it all again

    def __init__(self, names: Sequence[str], options: Options) -> None:
        raise InputError(f"{names[0]} needs a runner, such as `-- --runner=DataflowRunner`")

    @staticmethod
    @abc.abstractmethod
    def claims(name: str) -> bool: ...

    @staticmethod
    def expand(pipeline: Any, names: Sequence[str], options: Options) -> list[Any]:
        """PCollections of chunks."""
        raise InputError(f"{names[0]} can be read only on this machine, without a runner")

    @staticmethod
    def ahead(names: Sequence[str], options: Options) -> Iterator[Chunk]:
        """All that they hold now, if it can be looked at without being taken."""
        return iter(())

    @staticmethod
    def starts(names: Sequence[str], options: Options) -> dict[str, Any]:
        """Positions that must be fixed before a runner begins."""
        return {}

    def again(self, places: Mapping[str, Collection[str]]) -> Iterator[Chunk]:
        """The records at these places, which were read before, by their sources."""
        return iter(())

    def read_doubtful(self) -> tuple[list[Chunk], dict[str, Ending]]:
        """Once `read` has no more: last rows that may yet grow, and how their files end."""
        return [], {}

    @property
    def outcomes(self) -> dict[str, str]:
        """For each file: "read", "nothing new", or what it is if it was passed over."""
        return {}

    def read(self, limit: int) -> list[Chunk]:
        """About `limit` records at most, or none if there are no more for now."""
        return []

    @property
    def is_live(self) -> bool:
        """Whether more may come than there is now."""
        return False

    @property
    def positions(self) -> dict[str, Any]:
        """Just after all that `read` has returned."""
        return {}

    @property
    def share(self) -> float | None:
        """How much has been read, if that is known."""
        return None

    def acknowledge(self) -> None:  # noqa: B027
        """All that `read` has returned is committed."""

    def close(self) -> None:  # noqa: B027
        pass
