"""The examples in the docs run. Blocks marked `console` need a cluster or a shell of their own."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from bayes_stream.job.settings import job_from, model_from
from tests.jobs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    (tmp_path / "pipeline").symlink_to(ROOT / "pipeline")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    text, names = page.read_text(), {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        elif language == "sh":
            subprocess.run(["bash", "-e", "-c", code], check=True)
        elif language == "toml":
            model_from(job_from(tomllib.loads(code)).model)
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
