"""The process round a command: its arguments, its notices and its exit status."""

import gc
import logging
import os
import sys
from functools import lru_cache

import typer

from bayes_stream.cli import amending, commands, running, terminal
from bayes_stream.cli.running import beam_options

app = typer.Typer(
    help="Online Bayesian learning for Apache Beam.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in running, commands, amending:
    app.add_typer(_module.app)

_OF_STORAGE = ("--s3_", "--aws_", "--hdfs_", "--azure_", "--blob_service_")


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say_once(record.getMessage(), record.created // 60)


@lru_cache(1000)
def _say_once(notice: str, minute: float) -> None:
    """A file is opened more than once."""
    terminal.say(notice, terminal.err)


def _without_storage_options(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Any command takes Beam's options for a file system, wherever they stand."""
    rest, found = list[str](), list[str]()
    for before, argument in zip(["", *arguments], arguments):
        is_value = before.startswith(_OF_STORAGE) and "=" not in before and argument[:2] != "--"
        (found if argument.startswith(_OF_STORAGE) or is_value else rest).append(argument)
    return rest, found


def main() -> None:
    """Exit status: 0 done, 1 failed, 2 wrong call."""
    arguments = sys.argv[1:]
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    arguments, of_storage = _without_storage_options(arguments)
    if arguments[:1] == ["run"] and "--" in arguments:
        cut = arguments.index("--")
        arguments, beam_options[:] = arguments[:cut], arguments[cut + 1 :]
    if beam_options:
        beam_options.extend(of_storage)
    elif of_storage or any("://" in a and not a.startswith("kafka") for a in arguments):
        from bayes_stream.formats import storage

        storage.configure(of_storage)
    if arguments[:1] == ["run"] and not beam_options:
        gc.set_threshold(200_000, 20, 100)  # imports and records make much, and few cycles
    if not beam_options:  # Beam would log each failure, which we report ourselves
        logging.getLogger().addHandler(logging.NullHandler())
    ours = logging.getLogger("bayes_stream")
    ours.setLevel(logging.INFO)
    ours.addHandler(_Notices())
    ours.propagate = False
    try:
        app(arguments, prog_name="bayes-stream")
    except (ValueError, OSError) as error:
        if os.environ.get("BAYES_STREAM_TRACEBACK"):
            raise
        terminal.say(f"Error: {error}", terminal.err)
        sys.exit(getattr(error, "exit_status", 1))
