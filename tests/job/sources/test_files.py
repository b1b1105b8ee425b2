"""Following files. Each `poll` is one look at the inputs."""

import gzip
import shutil

import msgspec
import pytest

from bayes_stream.job.sources import Options
from bayes_stream.job.sources.files import Files
from bayes_stream.learner.intake.layout import Layout
from tests.jobs import append, lines_of


def numbered(*numbers):
    return lines_of({"n": number} for number in numbers)


@pytest.fixture(params=["running", "restarted between looks"])
def follow(request):
    opened = []

    def start(pattern):
        def poll():
            if not opened or request.param != "running":
                stored = (
                    msgspec.json.decode(msgspec.json.encode(opened[-1].positions)) if opened else {}
                )
                opened.append(
                    Files(
                        [str(pattern)],
                        Options(fields=Layout(features=["n"]), follow=True, positions=stored),
                    )
                )
            chunks = (chunk for (chunk,) in iter(lambda: opened[-1].read(100), []))
            return [int(r["n"]) for chunk in chunks for r in chunk.records if type(r) is dict]

        return poll

    yield start
    for files in opened:
        files.close()


def test_a_half_written_line_waits(follow, tmp_path):
    poll = follow(log := tmp_path / "a.jsonl")
    assert poll() == []
    append(log, numbered(1) + '{"n": 2')
    assert poll() == [1]
    append(log, "3}")
    assert poll() == [23]
    append(log, "\n" + numbered(4))
    assert (poll(), poll()) == ([4], [])


def test_a_half_written_row_waits(follow, tmp_path):
    poll = follow(log := tmp_path / "a.csv")
    append(log, "n,m\n1,a\n2")
    assert poll() == [1]
    append(log, '3,"b\n')
    assert poll() == []
    append(log, 'c"\n')
    assert poll() == [23]


@pytest.mark.parametrize("cut", [b"2,\xc3\xa9\r|\n", b"2,\xc3|\xa9\n", b"2,a|b\n"])
def test_a_long_pause_within_a_row_repeats_nothing(cut, follow, tmp_path, monkeypatch):
    monkeypatch.setattr("bayes_stream.job.sources.files.SETTLED", -1)
    poll, log = follow(tmp_path / "a.csv"), tmp_path / "a.csv"
    log.write_bytes(b"n,m\n1,a\n" + cut.split(b"|")[0])
    found = poll()
    with open(log, "ab") as file:
        file.write(cut.split(b"|")[1] + b"3,a\n")
    assert found + poll() == [1, 2, 3]


@pytest.mark.parametrize("pattern", ["a.jsonl", "a.jsonl*", "."])
def test_rotation_by_renaming_loses_and_repeats_nothing(pattern, follow, tmp_path):
    poll, log = follow(tmp_path / pattern), tmp_path / "a.jsonl"
    append(log, numbered(1))
    assert poll() == [1]
    append(log, numbered(2))
    old = log.rename(tmp_path / "a.jsonl.1")
    append(log, numbered(3))
    assert poll() == [2, 3]
    append(old, numbered(4))
    assert poll() == [4]
    (tmp_path / "a.jsonl.2.gz").write_bytes(gzip.compress(old.read_bytes()))
    log.rename(old)
    append(log, numbered(5))
    assert poll() == [5]


def test_rotation_by_copying_and_truncating(follow, tmp_path):
    poll = follow(log := tmp_path / "a.jsonl")
    append(log, numbered(1))
    assert poll() == [1]
    append(log, numbered(2))
    shutil.copy(log, tmp_path / "a.jsonl.1")
    log.write_text(numbered(3, 4, 5))
    assert poll() == [2, 3, 4, 5]
    log.write_text(numbered(6))
    assert poll() == [6]


def test_a_watched_folder_takes_finished_files_in_natural_order(follow, tmp_path):
    poll = follow(tmp_path)
    for name, number in ("b10.jsonl", 10), ("b9.jsonl", 9), (".c.jsonl", 0), ("d.jsonl.tmp", 11):
        append(tmp_path / name, numbered(number))
    (tmp_path / "e.jsonl.gz").write_bytes((whole := gzip.compress(numbered(12).encode()))[:-12])
    assert poll() == [9, 10]
    (tmp_path / "d.jsonl.tmp").rename(tmp_path / "d.jsonl")
    (tmp_path / "e.jsonl.gz").write_bytes(whole)
    assert poll() == [11, 12]
