"""Printing. Users' text is never taken as markup or as control codes."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def printable(text: Any) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: Any, console: Console = out) -> None:
    console.print(printable(text), soft_wrap=True)


def json_lines(rows: Iterable[Any]) -> None:
    from bayes_stream.formats.avro import to_json

    for row in rows:
        line = to_json(row)
        if b"\xc2" in line:  # JSON escapes only the lower range of control codes
            line = "".join(
                f"\\u{ord(c):04x}" if "\x80" <= c < "\xa0" else c for c in line.decode()
            ).encode()
        sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()


def figure(value: float | None, form: str) -> str:
    return "-" if value is None or value != value else format(value, form)


def many(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], numbers: range) -> None:
    made = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        made.add_column(
            printable(heading), justify="right" if index in numbers else "left", overflow="fold"
        )
    for row in rows:
        made.add_row(*map(printable, row))
    out.print(made)
