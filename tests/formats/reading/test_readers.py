import bz2
import gzip
import io
import json
import lzma

import fastavro
import pyarrow as pa
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from bayes_stream.formats.reading.readers import open_reader
from bayes_stream.formats.reading.records import MAX_RECORD_SIZE, InputError, Reading, Unreadable

RECORDS = [{"text": 'Café, "au lait"\nplease', "label": "a"}, {"text": "tea; hot", "label": "b"}]
CSV = 'text,label\n"Café, ""au lait""\nplease",a\ntea; hot,b\n'
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def reader_of(name, file, **reading):
    return open_reader(name, file, Reading(**reading), {"text", "label"})


def drain(reader, final=True, limit=1000):
    chunks = iter(lambda: reader.read(limit, final) or (final and reader.read_rest()) or None, None)
    return [pair for chunk in chunks for pair in zip(chunk.places, chunk.records)]


def read(name, data, **reading):
    data = data.encode() if isinstance(data, str) else data
    return [record for _, record in drain(reader_of(name, io.BytesIO(data), **reading))]


def binary(write):
    write(out := io.BytesIO())
    return out.getvalue()


FIELDS = [{"name": name, "type": "string"} for name in ("text", "label")]
AVRO = binary(
    lambda out: fastavro.writer(out, {"type": "record", "name": "R", "fields": FIELDS}, RECORDS)
)
SAME = {
    "clean.csv": CSV,
    "bom-crlf.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "unterminated.csv": CSV.rstrip(),
    "title.csv": "Tickets, week 9\n\n,\n" + CSV + ",\n\n",
    "blank-start.csv": ",\n" * 40 + CSV,
    "spaces.csv": CSV.replace("text,label", " text , label"),
    "joined.csv": CSV.replace("tea;", "text,label\ntea;"),
    "semicolons.csv": 'sep=;\ntext;label\n"Café, ""au lait""\nplease";a\n"tea; hot";b\n',
    "tabs.tsv": 'text\tlabel\n"Café, ""au lait""\nplease"\ta\ntea; hot\tb\n',
    "csv-with-no-suffix": CSV,
    "clean.jsonl": JSONL,
    "bom-blank.jsonl": "\ufeff\n" + JSONL.replace("\n", "\r\n \r\n").rstrip(),
    "json-with-no-suffix": JSONL,
    "a.jsonl.gz": gzip.compress(JSONL.encode()),
    "a.csv.bz2": bz2.compress(CSV.encode()),
    "a.csv.xz": lzma.compress(CSV.encode()),
    "a.jsonl.zst": zstandard.compress(JSONL.encode()),
    "a.avro": AVRO,
    "a.avro.gz": gzip.compress(AVRO),
    "a.parquet": binary(lambda out: parquet.write_table(pa.Table.from_pylist(RECORDS), out)),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(name):
    assert read(name, SAME[name]) == RECORDS


@pytest.mark.parametrize("name", SAME)
def test_reading_resumes_after_each_record(name):
    data = SAME[name].encode() if isinstance(SAME[name], str) else SAME[name]
    first, second = reader_of(name, io.BytesIO(data)), reader_of(name, io.BytesIO(data))
    assert first.read(1, True).records == RECORDS[:1]
    assert second.resume(first.position)
    assert [record for _, record in drain(second)] == RECORDS[1:]


@pytest.mark.parametrize("name", ["bom-crlf.csv", "title.csv", "clean.jsonl"])
@given(cuts=st.lists(st.integers(0, 100), max_size=4))
def test_a_file_may_grow_by_any_bytes(name, cuts):
    data, file, found = SAME[name].encode(), io.BytesIO(), []
    reader = reader_of(name, file)
    for cut in *sorted(cuts), None:
        at = file.tell()
        file.write(data[at:cut])
        file.seek(at)
        found += drain(reader, final=False)
    assert found == drain(reader_of(name, io.BytesIO(data)))


def test_other_encodings_are_named_not_guessed():
    assert read("a.csv", CSV.encode("utf-16"), encoding="utf-16") == RECORDS
    assert "--encoding" in read("a.csv", CSV.encode("cp1252"))[0].reason
    assert "--encoding" in read("a.jsonl", JSONL.encode("cp1252"))[0].reason
    with pytest.raises(InputError, match="--encoding"):
        read("a.csv", CSV.encode("utf-16"))


@pytest.mark.parametrize(
    ("name", "line", "code"),
    [
        ("a.jsonl", '{"text": ', "malformed"),
        ("a.jsonl", "[1, 2]", "malformed"),
        ("a.jsonl", '{"a":' * 101 + "1" + "}" * 101, "too_deep"),
        ("a.jsonl", "[" * 100_000, "too_deep"),
        ("a.jsonl", "x" * 3 * MAX_RECORD_SIZE, "too_large"),
        ("a.csv", "x" * (MAX_RECORD_SIZE + 1) + ",a", "too_large"),
        ("a.csv", "one,two,three", "malformed"),
        ("a.csv", '"never closed,a', "malformed"),
    ],
    ids=range(8),
)
def test_a_bad_line_costs_only_itself(name, line, code):
    header, good = (
        ("text,label\n", "x,a\n") if "csv" in name else ("\n", '{"text":"x","label":"a"}\n')
    )
    found = drain(reader_of(name, io.BytesIO(f"{header}{good}{line}\n{good}".encode())))
    assert [(place, r.code if type(r) is Unreadable else r["text"]) for place, r in found] == [
        (2, "x"),
        (3, code),
        (4, "x"),
    ]


def test_a_quote_in_a_tab_separated_file_may_be_just_a_quote():
    assert read("a.tsv", 'text\tlabel\n"Hi" she said\ta\n')[0]["text"] == '"Hi" she said'
