"""The commands that look at a job, or answer from it."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bayes_stream.cli import scorecard, showing, terminal
from bayes_stream.cli.options import (
    AllowImports,
    Columns,
    Encoding,
    Folder,
    For,
    Format,
    Host,
    Json,
    Top,
    listed,
    option,
    serve_metrics,
    stop_on_signals,
)
from bayes_stream.monitoring import SERIES_CLASSES, SERIES_KEYS

app = typer.Typer()


@app.command()
def predict(
    folder: Folder,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[INPUT]...", help="By default, standard input.")
    ] = None,
    say: Annotated[
        list[str] | None, option("A text, a number or a JSON record.", metavar="TEXT")
    ] = None,
    key: For = None,
    explain: Annotated[bool, option("Add the words or fields that decided.", "--explain")] = False,
    top: Top = None,
    encoding: Encoding = None,
    input_format: Format = None,
    columns: Columns = None,
    allow_imports: AllowImports = False,
) -> None:
    """Predict from a job's models, as JSON Lines. Nothing is learnt."""
    from bayes_stream.job.predicting import predictions

    reading = {"encoding": encoding, "format": input_format, "columns": listed(columns)}
    rows = predictions(folder, inputs or [], say or [], key, top, explain, reading, allow_imports)
    errors, answered = list[str](), 0
    for chunk in rows:
        terminal.json_lines(chunk)
        errors = errors or [row["error"] for row in chunk if "error" in row]
        answered += sum("error" not in row for row in chunk)
    if not answered:
        raise ValueError(errors[0] if errors else "no records; give an input, or --say TEXT")


@app.command()
def serve(
    folder: Folder,
    port: Annotated[int, option("The port to serve on.", "--port", metavar="PORT")],
    host: Host = "127.0.0.1",
    top: Top = None,
    allow_imports: AllowImports = False,
) -> None:
    """Answer over HTTP from a job's newest checkpoint. Nothing is learnt or written."""
    from bayes_stream.job.predicting import settings_of
    from bayes_stream.learner.serving import Served
    from bayes_stream.server.app import application
    from bayes_stream.server.listening import Listener

    stop, listener, served = stop_on_signals(), Listener(host, port), Served(folder, allow_imports)
    predict = partial(served.predict, top=settings_of(served, {}, top).top)
    with listener.serving(application(folder, predict, None)):
        stop.wait()


@app.command()
def evaluate(
    folder: Folder,
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Labelled records.")],
    against: Annotated[str | None, option("Another job, to compare.", metavar="DIR")] = None,
    key: For = None,
    json: Json = False,
    encoding: Encoding = None,
    input_format: Format = None,
    columns: Columns = None,
    allow_imports: AllowImports = False,
) -> None:
    """Score a job on labelled records. Nothing is learnt."""
    from bayes_stream.job.evaluating import evaluate

    reading = {"encoding": encoding, "format": input_format, "columns": listed(columns)}
    figures = evaluate(folder, inputs, against, key, reading, allow_imports)
    terminal.json_lines([figures]) if json else scorecard.show(figures, folder, against)


@app.command()
def pending(
    folder: Folder,
    least_sure: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Only the N least sure, of all that wait."),
    ] = None,
    key: For = None,
    allow_imports: AllowImports = False,
) -> None:
    """List the records that are most worth labelling, with their text, as JSON Lines."""
    from bayes_stream.job.pending import pending
    from bayes_stream.learner.serving import Served

    terminal.json_lines(pending(Served(folder, allow_imports, follow=False), key, least_sure))


@app.command()
def export(
    folder: Folder,
    to: Annotated[Path, option("A .parquet or .csv file.", metavar="FILE")],
    allow_imports: AllowImports = False,
) -> None:
    """Write the predictions as one table, each with its record's latest label."""
    from bayes_stream.job.exporting import export

    terminal.say(f"Wrote {terminal.many(export(folder, to, allow_imports), 'row')} to {to}")


@app.command()
def show(folder: Folder, key: For = None, json: Json = False) -> None:
    """Each key's records, accuracy and drift, and its keywords or posterior."""
    from bayes_stream.job import results
    from bayes_stream.monitoring.reports import Busiest

    busiest = Busiest(folder, key)
    if json:
        terminal.json_lines(results.status(folder, busiest.first()))
        return
    reports = list(results.status(folder, busiest.first(showing.MOST_KEYS)))
    leading = [r for r in reports if r.get("arms") or "changes" in r or r.get("coefficients")]
    for report in leading:
        showing.details(report)
    showing.overview(reports, len(busiest), busiest.baselines, busiest.rejected)
    for report in () if leading else reports:
        showing.details(report)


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
    html: Annotated[Path, option("The page to write.", metavar="FILE")],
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
    port: Annotated[int, option("The port to serve on.", "--port", metavar="PORT")],
    host: Host = "127.0.0.1",
    max_keys: Annotated[
        int, typer.Option(min=0, help="Keys with series of their own.")
    ] = SERIES_KEYS,
    max_classes: Annotated[
        int, typer.Option(min=0, help="Classes likewise, for each key.")
    ] = SERIES_CLASSES,
) -> None:
    """Serve a job's reports to Prometheus, from any Beam file system."""
    stop = stop_on_signals()
    serve_metrics(folder, port, host, stop, max_keys=max_keys, max_classes=max_classes)
    stop.wait()


@app.command()
def drain(folder: Folder) -> None:
    """Have a cluster job stop reading Kafka, and leave its models and offsets in its folder."""
    from bayes_stream.job.draining import drain

    drain(folder)
    terminal.say("The job has drained. Cancel it; the command that launched it goes on from here.")
