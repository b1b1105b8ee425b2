"""The `run` command."""

import gc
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

from bayes_stream.cli import showing, summary, terminal
from bayes_stream.cli.options import (
    AllowImports,
    Columns,
    Encoding,
    Format,
    Host,
    Top,
    field,
    listed,
    option,
    serve_metrics,
    stop_on_signals,
)

if TYPE_CHECKING:
    from bayes_stream.job.local.progress import Progress

_started = time.monotonic()
beam_options: list[str] = []  # those after --
app = typer.Typer()


@app.command()
def run(
    out: Annotated[str, option("Where output and state go.", metavar="DIR")],
    given_inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[INPUT]...", help="Files, folders, globs, - or kafka://HOST:PORT/TOPIC."
        ),
    ] = None,
    config: Annotated[
        Path | None, option("A job file. Flags override it.", metavar="JOB.toml")
    ] = None,
    model: Annotated[
        str | None,
        option(
            "auto (default), multinomial, bernoulli, complement, categorical, gaussian, mixed,"
            " regression, polynomial, hypotheses, ab, changepoint, or your own as module:Class.",
            metavar="NAME",
        ),
    ] = None,
    alpha: Annotated[float | None, option("Smoothing of an exact variant.", metavar="A")] = None,
    degree: Annotated[int | None, option("Of a regression.", metavar="N")] = None,
    half_life: Annotated[
        float | None, option("Forget, over this many labels.", metavar="N")
    ] = None,
    time_series: Annotated[
        bool | None,
        option("Let auto predict from the last few labels too.", "--time-series/--no-time-series"),
    ] = None,
    arm: Annotated[
        str | None, option("The field with an A/B test's arm, if not `variant`.", metavar="FIELD")
    ] = None,
    within: Annotated[
        float | None,
        option("A record with no label after so long is learnt as 0.", metavar="SECONDS"),
    ] = None,
    embed: Annotated[
        str | None,
        option("A sentence encoder: its Hugging Face name, or a folder.", metavar="MODEL"),
    ] = None,
    text: Annotated[str | None, field("the text", "text")] = None,
    label: Annotated[str | None, field("the label", "label")] = None,
    tags: Annotated[
        str | None,
        option("The field with a record's tags, if it may have several.", metavar="FIELD"),
    ] = None,
    key: Annotated[str | None, field("the key; each gets its own model", "key")] = None,
    id: Annotated[str | None, field("the id that joins a label to its record", "id")] = None,
    event_time: Annotated[str | None, field("the event time", "time")] = None,
    feature: Annotated[
        list[str] | None, option("A field to learn from; repeatable.", metavar="FIELD")
    ] = None,
    types: Annotated[
        list[str] | None,
        option("text, category, number or vector; repeatable.", "--type", metavar="FIELD=TYPE"),
    ] = None,
    keep: Annotated[
        list[str] | None, option("A field to copy to predictions; repeatable.", metavar="FIELD")
    ] = None,
    edits: Annotated[
        bool | None,
        option("Other content under a known id replaces that record.", "--edits/--no-edits"),
    ] = None,
    top: Top = None,
    start_from: Annotated[
        str | None, option("A job's folder or a model file.", metavar="DIR")
    ] = None,
    follow: Annotated[bool, option("Keep reading as the inputs grow.", "--follow")] = False,
    wait: Annotated[
        float | None, option("Learn in event-time order, waiting this long.", metavar="SECONDS")
    ] = None,
    publish: Annotated[
        str | None, option("Also send predictions there.", metavar="TOPIC_URL")
    ] = None,
    min_confidence: Annotated[
        float | None, option("Below this, a prediction needs review.", metavar="P")
    ] = None,
    audit: Annotated[
        float | None, option("The share of the others to review too.", metavar="SHARE")
    ] = None,
    serve: Annotated[
        int | None, option("Take records and labels over HTTP too.", metavar="PORT")
    ] = None,
    serve_host: Host = "127.0.0.1",
    metrics_port: Annotated[int | None, option("Serve Prometheus metrics.", metavar="PORT")] = None,
    metrics_host: Host = "127.0.0.1",
    slice: Annotated[int | None, option("The most records between commits.", metavar="N")] = None,
    encoding: Encoding = None,
    input_format: Format = None,
    columns: Columns = None,
    decimal: Annotated[
        str | None, option("The decimal mark, if ambiguous.", metavar="MARK")
    ] = None,
    day_first: Annotated[
        bool | None, option("How 01/02/2024 reads.", "--day-first/--month-first")
    ] = None,
    allow_imports: AllowImports = False,
) -> None:
    """Predict each record, then learn from it. Options after -- go to Beam's runner."""
    if not (inputs := given_inputs or []) and serve is None:
        raise typer.BadParameter("give an INPUT, or --serve PORT")
    if tags and (label or model not in (None, "auto", "tags")):
        raise typer.BadParameter("--tags takes the place of --label, and has its own model")
    if tags:
        model, label = "tags", tags
    stop = stop_on_signals()
    flags = {
        "model": {"kind": model, "alpha": alpha, "degree": degree, "half_life": half_life}
        | {"time_series": time_series, "embed": embed, "arm": arm},
        "fields": {"text": text, "label": label, "key": key, "id": id, "time": event_time}
        | {"keep": keep, "edits": edits}
        | {"features": feature, "types": dict(pair.rpartition("=")[::2] for pair in types or ())},
        "stream": {
            "wait": wait,
            "within": within,
            "min_confidence": min_confidence,
            "audit": audit,
        },
        "input": {
            "encoding": encoding,
            "format": input_format,
            "columns": listed(columns),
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
        if serve is not None:
            raise typer.BadParameter("on a cluster, answer requests with `bayes-stream serve`")
        for name in signal.SIGINT, signal.SIGTERM:
            signal.signal(name, signal.SIG_DFL)
        result = submit(inputs, out, _settings(config, flags), start_from, publish, beam_options)
        terminal.say(f"The job is {result.state}. Its output is in {out}.")
    else:
        from bayes_stream.job.local.ahead import helper_for

        metrics = None if metrics_port is None else (metrics_port, metrics_host)
        serving = None if serve is None else _server(out, serve_host, serve)
        with nullcontext() if follow else helper_for(inputs) as reader:
            from bayes_stream.job.local.loop import LocalJob

            given = _settings(config, flags)
            with closing(LocalJob(out, given, start_from, publish, inputs)) as job:
                run_job = partial(job.run, inputs, follow, stop, reader=reader, serving=serving)
                _run_here(run_job, out, follow or bool(serving), metrics, stop)


def _server(out: str, host: str, port: int) -> Callable[[Any], Any]:
    from bayes_stream.server.app import application
    from bayes_stream.server.listening import Listener

    listener = Listener(host, port)
    return lambda desk: listener.serving(application(out, desk.predict, desk.label))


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
            serve_metrics(out, *metrics, stop)
        task = bar.add_task("starting", total=None if follow else 1)
        done = run_job(
            tell=lambda p: bar.update(task, completed=p.share, description=f"{p.read:,} records"),
        )
    gc.freeze()  # or Python would search all of it for cycles as it exits
    for line in summary.lines(done, time.monotonic() - _started, out):
        terminal.say(line)
    if stop.is_set():
        terminal.say("Stopped. Run the same command to go on from here.")
    if (
        done.causes
        and not done.totals["received"]
        and (done.totals["rejected"] >= done.read or done.learnt_nothing)
    ):
        cause = max(done.causes.values(), key=lambda cause: cause.count)
        what = "every record" if done.totals["rejected"] >= done.read else "every labelled record"
        raise ValueError(f"{what} was rejected; for example {cause.place}: {cause.reason}")
    if done.read and done.has_hypotheses and done.keys <= showing.MOST_KEYS:
        from bayes_stream.job import results
        from bayes_stream.monitoring.reports import Busiest

        for report in results.status(out, Busiest(out).first()):
            showing.details(report)
