"""A file that is one record, whose label is the name of its folder."""

from typing import IO

from bayes_stream.formats.reading.records import (
    MAX_RECORD_SIZE,
    Chunk,
    Position,
    too_large,
    undecodable,
)


class DocumentReader:
    plain = has_rest = False

    def __init__(self, root: str, path: str, file: IO[bytes], encoding: str, fields: list[str]):
        """`fields` name the id, the text and the label."""
        self._root, self._path, self._fields, self.position = root, path, fields, Position()
        self._file, self._encoding = file, encoding

    def resume(self, old: Position) -> bool:
        """It is read anew if it has changed. Its id shows whether it is a repeat."""
        return True

    def rewind(self) -> None:
        """Nothing is ever left unfinished."""

    def read_rest(self) -> Chunk | None:
        return None

    def read(self, limit: int, final: bool) -> Chunk | None:
        if self.position.place or not final:
            return None
        self.position.place, data = 1, self._file.read(MAX_RECORD_SIZE + 1)
        text = data.decode(self._encoding, "surrogateescape").lstrip("\ufeff")
        id = self._path.removeprefix(f"{self._root}/")
        fault = too_large(text) if len(data) > MAX_RECORD_SIZE else undecodable(text)
        record = fault or dict(zip(self._fields, (id, text, id.split("/")[-2])))
        return Chunk(self._root, [record], [f"{self._path}:1"], None, len(data))
