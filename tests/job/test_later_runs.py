"""A later run, after a mistake or a change to its files, loses nothing and doubles nothing."""

import gzip
import json
import os
import shutil

import pytest

from bayes_stream.formats.reading.records import InputError
from tests import jobs, streams
from tests.job.tickets import CASES, TICKETS, as_csv, counts_of, learnt, said
from tests.jobs import MULTINOMIAL


def test_a_file_that_stopped_within_quotes_ends_as_if_read_whole(file, out):
    jobs.run(out, source := file("a.csv", 'text,label\na b,bug\n"Dear team,\nrefund me,please\n'))
    jobs.append(source, 'thanks",billing\n')
    jobs.run(out, source)
    assert [row["label"] for row in jobs.predictions(out)] == ["bug", "billing"]


def test_an_array_is_read_on_when_it_is_saved_with_more(file, out):
    jobs.run(out, file("a.json", json.dumps(TICKETS[:9], indent=2)), model=MULTINOMIAL)
    assert jobs.run(out, file("a.json", json.dumps(TICKETS, indent=2))).read == 51
    with pytest.raises(InputError, match=r"element 2 is not JSON.* line 2"):
        jobs.run(out, file("b.json", '[{"text": "a"},\n{"text": oops, "label": "b"}]'))


def test_rejected_rows_are_read_again_under_the_right_encoding(file, out):
    source = file("a.csv", (CASES / "latin1.csv").read_bytes())
    first = said(jobs.run(out, source, model=MULTINOMIAL))
    assert ("not UTF-8" in first, "--encoding" in first) == (True, True)
    assert jobs.run(out, source, input={"encoding": "latin-1"}).read == 1
    assert [row["label"] for row in jobs.predictions(out)] == ["ham", "ham", "spam"]
    assert (jobs.rows(out / "rejected"), jobs.run(out, source).read) == ([], 0)


def test_rejected_rows_are_read_again_from_a_file_that_has_moved(file, tmp_path, out):
    rows = [{"zip": n if n % 9 else f"SW{n}", "size": n * 37, "label": n % 2} for n in range(60)]
    source = file("in/a.csv", as_csv(rows))
    assert jobs.run(out, source, fields={"types": {"zip": "number"}}).totals["rejected"] == 7
    source.rename(tmp_path / "in/b.csv")
    done = jobs.run(out, tmp_path / "in", fields={"types": {"zip": "category"}}, slice=3)
    assert (done.read, len(jobs.predictions(out)), jobs.rows(out / "rejected")) == (7, 60, [])


def test_a_label_that_was_not_named_can_be(file, tmp_path, out):
    rows = [{"id": n, "text": t["text"], "category": t["label"]} for n, t in enumerate(TICKETS)]
    source = file("a.csv", as_csv(rows))
    assert "--label 'category'" in said(jobs.run(out, source, model=MULTINOMIAL))
    jobs.run(out, source, fields={"label": "category"})
    jobs.run(tmp_path / "right", source, model=MULTINOMIAL, fields={"label": "category"})
    assert jobs.predictions(out) == jobs.predictions(tmp_path / "right")


def test_naming_the_label_loses_no_record_that_waits(file, out):
    jobs.run(out, file("a.csv", "id,text\n1,late parcel\n"))
    labels = file("b.csv", "id,category\n1,post\n")
    assert jobs.run(out, labels, fields={"label": "category"}).totals["labels"] == 1


def test_a_job_does_not_begin_again_if_its_input_is_other(file, out):
    jobs.run(out, file("a.csv", "id,text,category\n1,late,post\n2,lost,post\n"))
    with pytest.raises(InputError, match="has changed"):
        jobs.run(
            out, file("a.csv", "id,text,category\n3,paid,bill\n"), fields={"label": "category"}
        )
    assert len(jobs.predictions(out)) == 2


def test_a_last_row_is_neither_lost_to_a_replacement_nor_doubled_by_a_copy(file, tmp_path, out):
    for name in "in/a.csv", "in/b.csv":
        file(name, as_csv(TICKETS[:20]).rstrip())
    assert jobs.run(out, tmp_path / "in").read == 20
    (tmp_path / "in/b.csv").unlink()
    with pytest.raises(InputError, match="has changed"):
        jobs.run(out, file("in/a.csv", as_csv(TICKETS[20:])))
    assert len(jobs.predictions(out)) == 20


def test_files_that_are_compressed_or_copied_are_not_learnt_again(file, tmp_path, out):
    records = [{"text": e["text"], "label": e["label"]} for e in streams.events(450)]
    paths = [file(f"in/{n}.csv", as_csv(records[n::150])) for n in range(150)]
    assert jobs.run(out, tmp_path / "in").read == 450
    for path in paths:
        file(f"{path}.gz", gzip.compress(path.read_bytes()))
        path.unlink()
    shutil.copy(file("in/a.csv", as_csv(TICKETS)), tmp_path / "in/a (1).csv")
    done = jobs.run(out, tmp_path / "in")
    assert (done.read, "a copy of" in said(done)) == (60, True)


def test_files_that_are_equal_by_chance_are_both_learnt(file, out):
    days = [file(f"day{n}.csv", "x,label\n" + "1,0\n" * 500) for n in (1, 2)]
    assert jobs.run(out, *days).read == 1000


@pytest.mark.parametrize("cut", [-5, -8, -12])
def test_a_row_that_was_still_being_written_ends_as_if_read_whole(cut, file, tmp_path, out):
    whole = as_csv([*TICKETS[:20], {"text": "refund me", "label": "payment"}])
    other = file("b.csv", as_csv(TICKETS[20:]))
    jobs.run(out, source := file("a.csv", whole[:cut]), other, model=MULTINOMIAL)
    jobs.append(source, whole[cut:])
    jobs.run(out, source, other)
    assert learnt(out) == counts_of([*TICKETS, {"text": "refund me", "label": "payment"}])
    assert [row["label"] for row in jobs.predictions(out)][60:] == ["payment"]
    assert (jobs.rows(out / "rejected"), jobs.last_reports(out)[""]["records"]) == ([], 61)


def test_a_damaged_output_file_is_named_and_new_rows_are_readable(file, out, caplog):
    jobs.run(out, file("a.csv", as_csv(TICKETS[:40])), slice=20)
    (last,) = (out / "predictions").iterdir()
    os.truncate(last, last.stat().st_size - 30)
    jobs.run(out, file("b.csv", as_csv(TICKETS[40:])))
    assert [row["sequence"] for row in jobs.predictions(out)] == [*range(20), *range(40, 60)]
    assert f"{last} is damaged" in caplog.text


def test_a_job_does_not_learn_again_what_its_start_has(file, tmp_path, out):
    jobs.run(tmp_path / "old", file("a.csv", as_csv(TICKETS[:40])), model=MULTINOMIAL)
    assert jobs.run(out, tmp_path / "a.csv", start_from=tmp_path / "old").read == 0
    assert learnt(out) == counts_of(TICKETS[:40])
    jobs.run(out, file("a.csv", as_csv(TICKETS)), start_from=tmp_path / "old")
    assert learnt(out) == counts_of(TICKETS)


@pytest.mark.parametrize("text", ["text", "body"])
def test_a_feature_can_be_added_to_a_job_of_texts(text, file, tmp_path, out):
    rows = [{text: t["text"], "label": t["label"], "plan": "free"} for t in TICKETS]
    named = {"text": text} if text != "text" else {}
    jobs.run(tmp_path / "old", file("a.csv", as_csv(rows[:50])), fields=named)
    later = file("b.csv", as_csv([{"id": n} | row for n, row in enumerate(rows[50:])]))
    done = jobs.run(out, later, start_from=tmp_path / "old", fields={"features": ["plan"]})
    assert (done.totals["correct"], list(done.types)) == (10, ["text", "plan"])


def test_new_keys_start_from_the_newest_start(file, tmp_path, out):
    for count in 20, 50:
        jobs.run(start := tmp_path / str(count), file(f"{count}.csv", as_csv(TICKETS[-count:])))
        events = [TICKETS[0] | {"key": key} for key in ("old", f"new{count}")]
        jobs.run(out, file(f"keys{count}.csv", as_csv(events)), start_from=start)
    assert [(row["key"], row["learned"]) for row in jobs.predictions(out)] == [
        *[("new20", 20), ("new50", 50)],
        *[("old", 20), ("old", 21)],
    ]
