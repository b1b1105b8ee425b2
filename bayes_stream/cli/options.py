"""What several commands share."""

import os
import signal
import sys
import threading
from typing import Annotated, Any

import typer

from bayes_stream.cli import terminal


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def _import_from_here(allowed: bool) -> bool:
    if allowed:
        sys.path.append(os.getcwd())
    return allowed


def field(what: str, name: str) -> Any:
    return option(f"The field with {what}, if not `{name}`.", f"--{name}", metavar="FIELD")


Folder = Annotated[str, typer.Argument(metavar="DIR", help="A job's --out folder.")]
For = Annotated[str | None, option("The key to use.", "--for", metavar="KEY")]
Top = Annotated[
    int | None, option("Classes in a prediction: 10 by default, 0 for all.", metavar="K")
]
Encoding = Annotated[str | None, option("Of text files, if not UTF-8.", metavar="NAME")]
Format = Annotated[
    str | None,
    option(
        "json, csv, tsv, fasttext, xlsx, avro or parquet, if a file does not show it.",
        "--format",
        metavar="NAME",
    ),
]
Columns = Annotated[str | None, option("Of tables that have no header.", metavar="A,B,...")]
Host = Annotated[str, typer.Option(help="The address to serve on.", metavar="ADDRESS")]
AllowImports = Annotated[
    bool,
    typer.Option(
        "--allow-imports",
        help="Import the Python functions that a checkpoint names, from this folder too.",
        callback=_import_from_here,
    ),
]
Json = Annotated[bool, option("As JSON.", "--json")]


def listed(names: str | None) -> list[str] | None:
    return [name.strip() for name in names.split(",")] if names else None


def stop_on_signals() -> threading.Event:
    stop = threading.Event()

    def handle(number: int, _: Any) -> None:
        threading.Thread(target=stop.set).start()  # this thread may be holding the event's lock
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process, which is safe too

    for name in signal.SIGINT, signal.SIGTERM:
        signal.signal(name, handle)
    return stop


def serve_metrics(folder: str, port: int, host: str, stop: threading.Event, **caps: int) -> None:
    from bayes_stream.job.vitals import vitals
    from bayes_stream.monitoring.exporter import ReportCollector, serve

    port = serve(ReportCollector(folder, vitals=vitals, **caps), port, host, stop)
    terminal.say(f"Serving metrics at http://{host}:{port}/metrics", terminal.err)
