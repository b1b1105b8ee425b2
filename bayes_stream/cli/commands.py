"""The commands and their options."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayes_stream.cli import summary, terminal
from bayes_stream.monitoring import SERIES_CLASSES, SERIES_KEYS

if TYPE_CHECKING:
    from bayes_stream.job.local.progress import Progress

app = typer.Typer(
    help="Online Bayesian learning for Apache Beam.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_started = time.monotonic()
beam_options: list[str] = []  # those after --


def _option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def _import_from_here(allowed: bool) -> bool:
    if allowed:
        sys.path.append(os.getcwd())
    return allowed


def _field(what: str, name: str) -> Any:
    return _option(f"The field with {what}, if not `{name}`.", f"--{name}", metavar="FIELD")


Folder = Annotated[str, typer.Argument(metavar="DIR", help="A job's --out folder.")]
For = Annotated[str | None, _option("The key to use.", "--for", metavar="KEY")]
Top = Annotated[
    int | None, _option("Classes in a prediction: 10 by default, 0 for all.", metavar="K")
]
Encoding = Annotated[str | None, _option("Of text files, if not UTF-8.", metavar="NAME")]
Format = Annotated[
    str | None,
    _option(
        "json, csv, tsv, fasttext, xlsx, avro or parquet, if a file does not show it.",
        "--format",
        metavar="NAME",
    ),
]
Columns = Annotated[str | None, _option("Of tables that have no header.", metavar="A,B,...")]
Host = Annotated[str, typer.Option(help="The address to serve metrics on.", metavar="ADDRESS")]
AllowImports = Annotated[
    bool,
    typer.Option(
        "--allow-imports",
        help="Import the Python functions that a checkpoint names, from this folder too.",
        callback=_import_from_here,
    ),
]


@app.command()
def run(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help="Files, folders, globs, - or kafka://HOST:PORT/TOPIC."
        ),
    ],
    out: Annotated[str, _option("Where output and state go.", metavar="DIR")],
    config: Annotated[
        Path | None, _option("A job file. Flags override it.", metavar="JOB.toml")
    ] = None,
    model: Annotated[
        str | None,
        _option(
            "auto (default), multinomial, bernoulli, complement, categorical, gaussian, mixed,"
            " regression, polynomial, hypotheses, or your own as module:Class.",
            metavar="NAME",
        ),
    ] = None,
    alpha: Annotated[float | None, _option("Smoothing of an exact variant.", metavar="A")] = None,
    degree: Annotated[int | None, _option("Of a regression.", metavar="N")] = None,
    half_life: Annotated[
        float | None, _option("Forget, over this many labels.", metavar="N")
    ] = None,
    time_series: Annotated[
        bool | None,
        _option("Let auto predict from the last few labels too.", "--time-series/--no-time-series"),
    ] = None,
    text: Annotated[str | None, _field("the text", "text")] = None,
    label: Annotated[str | None, _field("the label", "label")] = None,
    key: Annotated[str | None, _field("the key; each gets its own model", "key")] = None,
    id: Annotated[str | None, _field("the id that joins a label to its record", "id")] = None,
    event_time: Annotated[str | None, _field("the event time", "time")] = None,
    feature: Annotated[
        list[str] | None, _option("A field to learn from; repeatable.", metavar="FIELD")
    ] = None,
    types: Annotated[
        list[str] | None,
        _option("text, category or number; repeatable.", "--type", metavar="FIELD=TYPE"),
    ] = None,
    keep: Annotated[
        list[str] | None, _option("A field to copy to predictions; repeatable.", metavar="FIELD")
    ] = None,
    edits: Annotated[
        bool | None,
        _option("Other content under a known id replaces that record.", "--edits/--no-edits"),
    ] = None,
    top: Top = None,
    start_from: Annotated[
        str | None, _option("A job's folder or a model file.", metavar="DIR")
    ] = None,
    follow: Annotated[bool, _option("Keep reading as the inputs grow.", "--follow")] = False,
    wait: Annotated[
        float | None, _option("Learn in event-time order, waiting this long.", metavar="SECONDS")
    ] = None,
    publish: Annotated[
        str | None, _option("Also send predictions there.", metavar="TOPIC_URL")
    ] = None,
    metrics_port: Annotated[
        int | None, _option("Serve Prometheus metrics.", metavar="PORT")
    ] = None,
    metrics_host: Host = "127.0.0.1",
    slice: Annotated[int | None, _option("The most records between commits.", metavar="N")] = None,
    encoding: Encoding = None,
    input_format: Format = None,
    columns: Columns = None,
    decimal: Annotated[
        str | None, _option("The decimal mark, if ambiguous.", metavar="MARK")
    ] = None,
    day_first: Annotated[
        bool | None, _option("How 01/02/2024 reads.", "--day-first/--month-first")
    ] = None,
    allow_imports: AllowImports = False,
) -> None:
    """Predict each record, then learn from it. Options after -- go to Beam's runner."""
    stop = _stop_on_signals()
    flags = {
        "model": {"kind": model, "alpha": alpha, "degree": degree, "half_life": half_life}
        | {"time_series": time_series},
        "fields": {"text": text, "label": label, "key": key, "id": id, "time": event_time}
        | {"keep": keep, "edits": edits}
        | {"features": feature, "types": dict(pair.rpartition("=")[::2] for pair in types or ())},
        "stream": {"wait": wait},
        "input": {
            "encoding": encoding,
            "format": input_format,
            "columns": _listed(columns),
            "decimal": decimal,
            "day_first": day_first,
        },
        "top": top,
        "slice": slice,
        "allow_imports": allow_imports or None,
    }
    if config:  # so that a job file can name functions in modules beside it
        sys.path.append(str(config.absolute().parent))
    if _names_a_cluster(beam_options) or (beam_options and "://" in out):
        from bayes_stream.job.submit import submit

        if metrics_port is not None:
            raise typer.BadParameter("on a cluster, serve metrics with `bayes-stream exporter`")
        for name in signal.SIGINT, signal.SIGTERM:
            signal.signal(name, signal.SIG_DFL)
        result = submit(inputs, out, _settings(config, flags), start_from, publish, beam_options)
        terminal.say(f"The job is {result.state}. Its output is in {out}.")
    else:
        from bayes_stream.job.local.ahead import helper_for

        metrics = None if metrics_port is None else (metrics_port, metrics_host)
        with nullcontext() if follow else helper_for(inputs) as reader:
            from bayes_stream.job.local.loop import LocalJob

            given = _settings(config, flags)
            with closing(LocalJob(out, given, start_from, publish, inputs)) as job:
                run_job = partial(job.run, inputs, follow, stop, reader=reader)
                _run_here(run_job, out, follow, metrics, stop)


def _listed(names: str | None) -> list[str] | None:
    return [name.strip() for name in names.split(",")] if names else None


def _settings(config: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    from bayes_stream.job.settings import merged, read_job_file

    return merged(read_job_file(config) if config else {}, flags)


def _names_a_cluster(options: list[str]) -> bool:
    words = [word for option in options for word in option.split("=", 1)]
    if options and "--runner" not in words[:-1]:
        raise typer.BadParameter("options after -- need a --runner; the local job takes none")
    local = "direct", "fnapi", "bundlebased"
    return bool(options) and not any(
        name in words[words.index("--runner") + 1].lower() for name in local
    )


def _stop_on_signals() -> threading.Event:
    stop = threading.Event()

    def handle(number: int, _: Any) -> None:
        threading.Thread(target=stop.set).start()  # this thread may be holding the event's lock
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process, which is safe too

    for name in signal.SIGINT, signal.SIGTERM:
        signal.signal(name, handle)
    return stop


def _run_here(
    run_job: Callable[..., Progress],
    out: str,
    follow: bool,
    metrics: tuple[int, str] | None,
    stop: threading.Event,
) -> None:
    from rich import progress as bars

    columns = bars.SpinnerColumn(), bars.BarColumn(), "{task.description}", bars.TimeElapsedColumn()
    bar = bars.Progress(
        *columns,
        console=terminal.err,
        transient=True,
        refresh_per_second=2,
        disable=not sys.stderr.isatty(),
    )
    with bar:
        if metrics:
            _serve(out, *metrics, stop)
        task = bar.add_task("starting", total=None if follow else 1)
        done = run_job(
            tell=lambda p: bar.update(task, completed=p.share, description=f"{p.read:,} records"),
        )
    gc.freeze()  # or Python would search all of it for cycles as it exits
    for line in summary.lines(done, time.monotonic() - _started, out):
        terminal.say(line)
    if stop.is_set():
        terminal.say("Stopped. Run the same command to go on from here.")
    if done.causes and (done.totals["rejected"] >= done.read or done.learnt_nothing):
        cause = max(done.causes.values(), key=lambda cause: cause.count)
        what = "every record" if done.totals["rejected"] >= done.read else "every labelled record"
        raise ValueError(f"{what} was rejected; for example {cause.place}: {cause.reason}")
    if done.read and done.has_hypotheses and done.keys <= terminal.MOST_KEYS:
        from bayes_stream.monitoring.reports import Busiest

        for report in Busiest(out).first():
            terminal.details(report)


def _serve(folder: str, port: int, host: str, stop: threading.Event, *caps: int) -> None:
    from bayes_stream.monitoring.exporter import ReportCollector, serve

    port = serve(ReportCollector(folder, *caps), port, host, stop)
    terminal.say(f"Serving metrics at http://{host}:{port}/metrics", terminal.err)


@app.command()
def predict(
    folder: Folder,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[INPUT]...", help="By default, standard input.")
    ] = None,
    say: Annotated[
        list[str] | None, _option("A text, a number or a JSON record.", metavar="TEXT")
    ] = None,
    key: For = None,
    explain: Annotated[bool, _option("Add the words or fields that decided.", "--explain")] = False,
    top: Top = None,
    encoding: Encoding = None,
    input_format: Format = None,
    columns: Columns = None,
    allow_imports: AllowImports = False,
) -> None:
    """Predict from a job's models, as JSON Lines. Nothing is learnt."""
    from bayes_stream.job.predicting import predictions

    reading = {"encoding": encoding, "format": input_format, "columns": _listed(columns)}
    rows = predictions(folder, inputs or [], say or [], key, top, explain, reading, allow_imports)
    errors, answered = list[str](), 0
    for chunk in rows:
        terminal.json_lines(chunk)
        errors = errors or [row["error"] for row in chunk if "error" in row]
        answered += sum("error" not in row for row in chunk)
    if not answered:
        raise ValueError(errors[0] if errors else "no records; give an input, or --say TEXT")


@app.command()
def show(
    folder: Folder, key: For = None, json: Annotated[bool, _option("As JSON.", "--json")] = False
) -> None:
    """Each key's records, accuracy and drift, and its keywords or posterior."""
    from bayes_stream.job import results
    from bayes_stream.monitoring.reports import Busiest

    busiest = Busiest(folder, key)
    if json:
        terminal.json_lines(results.status(folder, busiest.first()))
        return
    reports = list(results.status(folder, busiest.first(terminal.MOST_KEYS)))
    terminal.overview(reports, len(busiest), busiest.baselines)
    for report in reports:
        terminal.details(report)


@app.command()
def cat(
    path: Annotated[str, typer.Argument(metavar="PATH", help="An Avro file or a folder.")],
) -> None:
    """Print Avro output as JSON Lines. A job's folder stands for its predictions."""
    from bayes_stream.job import results

    terminal.json_lines(results.rows_at(path))


@app.command()
def report(
    folder: Folder,
    html: Annotated[Path, _option("The page to write.", metavar="FILE")],
    key: For = None,
    allow_imports: AllowImports = False,
) -> None:
    """Write one self-contained HTML page about a job."""
    from bayes_stream.monitoring.page import render

    html.write_text(render(folder, key, allow_imports), encoding="utf-8")
    terminal.say(f"Wrote {html}")


@app.command()
def exporter(
    folder: Folder,
    port: Annotated[int, _option("The port to serve on.", "--port", metavar="PORT")],
    host: Host = "127.0.0.1",
    max_keys: Annotated[
        int, typer.Option(min=0, help="Keys with series of their own.")
    ] = SERIES_KEYS,
    max_classes: Annotated[
        int, typer.Option(min=0, help="Classes likewise, for each key.")
    ] = SERIES_CLASSES,
) -> None:
    """Serve a job's reports to Prometheus, from any Beam file system."""
    stop = _stop_on_signals()
    _serve(folder, port, host, stop, max_keys, max_classes)
    stop.wait()


@app.command()
def drain(folder: Folder) -> None:
    """Have a cluster job stop reading Kafka, and leave its models and offsets in its folder."""
    from bayes_stream.job.draining import drain

    drain(folder)
    terminal.say("The job has drained. Cancel it; the command that launched it goes on from here.")


@app.command()
def drop(
    folder: Folder,
    key: For = None,
    label: Annotated[
        str | None, _option("Retire this class instead.", "--class", metavar="NAME")
    ] = None,
    allow_imports: AllowImports = False,
) -> None:
    """Remove a key from a stopped job, with its model and all its output; or retire a class."""
    from bayes_stream.formats.checkpoints.saved import Saved
    from bayes_stream.job.local.loop import LocalJob

    if key is None and label is None:
        raise typer.BadParameter("name a key with --for, a class with --class, or both")
    Saved(folder).required()
    with closing(LocalJob(folder, {"allow_imports": allow_imports})) as job:
        job.drop(key or "", label)
    terminal.say(f"Dropped key {key!r}" if label is None else f"Retired class {label!r}")
