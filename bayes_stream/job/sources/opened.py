"""An input file that is open, and whether its path still leads to it."""

import os

from bayes_stream.job.sources.ledger import signature
from bayes_stream.job.sources.listing import Listing

_WITNESS = 64  # bytes kept of where reading stopped, to notice a truncation that has regrown


class Opened:
    def __init__(self, listing: Listing, path: str, name: str = "") -> None:
        self.file = open(path, "rb", buffering=0)  # noqa: SIM115
        try:
            self.reader = listing.reader(path, name, self.file)
        except BaseException:
            self.close()
            raise
        self._inode, self._signature = os.fstat(self.file.fileno()).st_ino, signature(path)
        self.witness()

    def _last_read(self) -> bytes:
        end = self.file.tell()
        return os.pread(self.file.fileno(), min(end, _WITNESS), max(end - _WITNESS, 0))

    def witness(self) -> None:
        self._witness = self._last_read()

    def is_still(self, path: str) -> bool:
        """Whether the file at its path is this one, changed only by appending."""
        if not self.reader.plain:
            return signature(path) == self._signature
        return os.stat(path).st_ino == self._inode and self._last_read() == self._witness

    def close(self) -> None:
        self.file.close()
