"""The examples in the docs run, in the order of their page.

A `sh` block with `--serve` keeps running until its page ends. An `output` block holds lines that
the `sh` block before it prints, where numbers may differ and `...` stands for anything. A `console`
block is not run: it needs a cluster, a download or a shell of its own.
"""

import os
import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from bayes_stream.job.settings import job_from, model_from
from tests import jobs
from tests.jobs import ROOT
from tests.servers import is_up

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
NUMBER = re.compile(r"\d[\d.,]*\d|\d")
PORT = re.compile(r"(?<=--serve )8000|(?<=127\.0\.0\.1:)8000")


@contextmanager
def serving(command, port):
    with jobs.running("bash", "-c", f"exec {command}") as process:
        jobs.eventually(lambda: process.poll() is not None or is_up(port))
        yield
        process.terminate()
        assert process.wait(60) == 0


def outline(text):
    return re.sub(" +", " ", NUMBER.sub("0", text))


def lines_missing(shown, printed):
    def is_printed(line):
        parts = outline(line.strip()).split("...")
        return re.search(".*".join(map(re.escape, parts)), outline(printed))

    return [line for line in shown.splitlines() if not is_printed(line)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "pipeline").symlink_to(ROOT / "pipeline")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    names, port, printed = {}, jobs.free_port(), ""
    with ExitStack() as servers:
        for language, code in BLOCK.findall(PORT.sub(str(port), page.read_text())):
            if language == "python":
                exec(code, names)
            elif language == "sh" and "--serve" in code:
                servers.enter_context(serving(code, port))
            elif language == "sh":
                printed = subprocess.check_output(
                    ["bash", "-eo", "pipefail", "-c", code], text=True
                )
            elif language == "output":
                assert lines_missing(code, printed) == [], printed
            elif language == "toml":
                model_from(job_from(tomllib.loads(code)).model)


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / (path or page.name)
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text()), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)]+)", page.read_text())
    assert [link for link in links if not leads_somewhere(page, link)] == []
