"""Inputs past a limit are refused before memory is spent on them."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import fastavro
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests import jobs

MB = 1 << 20
SCHEMA = {"type": "record", "name": "R", "fields": [{"name": "text", "type": "string"}]}
WIDE = [f"c{n}" for n in range(100_000)]
# A child's peak starts at its parent's, so a small process stands between.
MEASURED = """import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def equal_texts(path, size=5 * MB, rows=2000):
    texts = pa.DictionaryArray.from_arrays([0] * rows, ["x" * size])
    table = pa.table({"text": texts, "label": ["a"] * rows})
    parquet.write_table(
        table, path, compression="zstd", store_schema=False, dictionary_pagesize_limit=2 * size
    )


def avro_blocks(codec, size):
    fastavro.writer(header := io.BytesIO(), SCHEMA, [], codec, sync_marker=b"s" * 16)
    fastavro.writer(
        whole := io.BytesIO(), SCHEMA, [{"text": "x" * size}], codec, sync_marker=b"s" * 16
    )
    return header.getvalue(), whole.getvalue()[header.tell() :]


def repeated(path, start, part, times, pack=gzip.compress):
    path.write_bytes(pack(start) + pack(part) * times)


def workbook(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 150 * MB)


OVERSIZED = {
    "a.parquet": (equal_texts, "over the limit of 4 MiB"),
    "a.avro.gz": (
        lambda path: repeated(path, *avro_blocks("null", 5 * MB), 1000),
        "expands to over",
    ),
    "a.avro": (
        lambda path: repeated(path, *avro_blocks("deflate", 5 * MB), 999, bytes),
        "expands to",
    ),
    "a.jsonl.gz": (lambda path: repeated(path, b'{"text": "', b"x" * 5 * MB, 1000), "no record in"),
    "blank.csv.gz": (
        lambda path: repeated(path, b"text,label", b"\n" * 5 * MB, 1000),
        "no record in",
    ),
    "a.json.gz": (
        lambda path: repeated(path, b'[{"text": "', b"x" * 5 * MB, 1000),
        "over the limit",
    ),
    "a.xlsx": (workbook, "expands to over"),
    "wide.csv": (lambda path: path.write_text(f"{','.join(WIDE)},label\n" * 3), "100,001 fields"),
    "wide.jsonl": (
        lambda path: path.write_text(json.dumps(dict.fromkeys([*WIDE, "label"], 1))),
        "100,000 fields",
    ),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_an_oversized_input_is_refused_in_little_memory(name, tmp_path):
    write, cause = OVERSIZED[name]
    write(tmp_path / name)
    command = [
        sys.executable,
        "-c",
        MEASURED,
        *jobs.COMMAND,
        "run",
        tmp_path / name,
        "--out",
        tmp_path / "out",
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=jobs.ROOT)
    status, kilobytes = map(int, done.stdout.split()[-2:])
    assert cause in done.stderr
    assert (status, kilobytes < 1 << 20) == (1, True)


def test_one_oversized_value_costs_only_its_row(tmp_path):
    table = pa.table({"text": ["a", "x" * 5 * MB, "b"], "label": ["a", "a", "b"]})
    parquet.write_table(table, tmp_path / "a.parquet")
    done = jobs.run(tmp_path / "out", tmp_path / "a.parquet")
    assert (done.totals["records"], done.totals["rejected"]) == (2, 1)


def test_fields_past_the_limit_are_not_ignored(tmp_path):
    records = [dict.fromkeys(WIDE[n : n + 6000], 1.0) | {"label": n} for n in (0, 6000)]
    done = jobs.run(tmp_path / "out", jobs.write(tmp_path / "a.jsonl", records))
    assert (done.totals["records"], len(done.types)) == (1, 6000)
    assert "past 10,000" in jobs.rows(tmp_path / "out/rejected")[0]["reason"]
