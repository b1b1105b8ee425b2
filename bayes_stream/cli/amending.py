"""The commands that change what a job has learnt."""

from contextlib import closing
from typing import Annotated, Any

import typer

from bayes_stream.cli import terminal
from bayes_stream.cli.options import AllowImports, Folder, For, option

app = typer.Typer()


@app.command()
def drop(
    folder: Folder,
    key: For = None,
    label: Annotated[
        str | None, option("Retire this class instead.", "--class", metavar="NAME")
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


@app.command()
def forget(
    folder: Folder,
    id: Annotated[str, option("The record's id.", "--id", metavar="ID")],
    key: For = None,
    record: Annotated[
        str | None, option("Its text or JSON, if the job no longer holds it.", metavar="TEXT")
    ] = None,
    allow_imports: AllowImports = False,
) -> None:
    """Unlearn one record, and erase its content from a job's folder. The job may be running."""
    from bayes_stream.job.local.requests import Forget
    from bayes_stream.job.predicting import record_from
    from bayes_stream.learner.serving import Served

    given = record and record_from(record, Served(folder, allow_imports), key)
    _ask(folder, Forget(id, key, given), allow_imports)


@app.command()
def relabel(
    folder: Folder,
    old: Annotated[str, typer.Argument(metavar="OLD", help="The class to rename.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="A new name, or another class.")],
    key: Annotated[str | None, option("Only for this key.", "--for", metavar="KEY")] = None,
    allow_imports: AllowImports = False,
) -> None:
    """Rename a class, or merge it into another. Later labels under the old name follow."""
    from bayes_stream.job.local.amending import tried
    from bayes_stream.learner.serving import Served

    _ask(folder, tried(Served(folder, allow_imports, follow=False), old, new, key), allow_imports)


def _ask(folder: str, request: Any, allow_imports: bool) -> None:
    from bayes_stream.formats.checkpoints.saved import FOLDER, Saved
    from bayes_stream.job.local import requests
    from bayes_stream.job.local.loop import LocalJob

    if not (saved := Saved(folder).required()).manifest:
        raise ValueError(
            f"{folder} is a Beam runner's, which holds its state. In a pipeline of your own, send"
            " ForgetRecord or RenameClass. Otherwise drain the job, and --start-from it here."
        )
    folder = saved.folder.removesuffix(FOLDER)

    def see_to_it() -> None:
        with closing(LocalJob(folder, {"allow_imports": allow_imports})) as job:
            job.attend()

    terminal.say(requests.ask(folder, request, see_to_it))
