"""Each kind of file gives the right result, or a message that names the cause."""

import json
import os
import zipfile

import openpyxl
import pandas
import pytest

import bayes_stream as bs
from bayes_stream.formats.reading.records import InputError
from bayes_stream.job.predicting import predictions
from bayes_stream.job.settings import SettingsError
from bayes_stream.learner.serving import Served
from tests import jobs
from tests.job.tickets import CASES, TICKETS, as_csv, counts_of, learnt, said
from tests.jobs import MULTINOMIAL

JIRA = {"label": "Issue Type", "text": "Summary"}
REGRESSION = {"model": {"kind": "regression"}}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("array.json", {}),
        ("noheader.csv", {"input": {"columns": ["label", "text"]}}),
        ("fasttext.txt", {}),
        ("repeated_columns.csv", {"fields": JIRA}),
        ("labels_list.jsonl", {"fields": {"label": "fields.type", "text": "title"}}),
        ("labels_list.jsonl", {"fields": {"label": "labels.name", "text": "title"}}),
        ("key_column.csv", {"fields": JIRA}),
        ("time_column.csv", {}),
    ],
)
def test_the_same_tickets_in_any_form(name, settings, out):
    assert jobs.run(out, CASES / name, model=MULTINOMIAL, **settings).totals["labels"] == 60
    assert learnt(out) == counts_of(TICKETS)
    assert jobs.run(out, CASES / name).read == 0


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(TICKETS),
        json.dumps(TICKETS, indent=2),
        "\n".join(json.dumps(ticket, indent=1) for ticket in TICKETS),
        json.dumps({"count": 60, "tickets": TICKETS}, indent=2),
        jobs.lines_of({"tickets": page} for page in (TICKETS[:25], TICKETS[25:])),
        "\0" * 500 + jobs.lines_of(TICKETS),
    ],
    ids=range(6),
)
def test_json_in_any_layout(text, file, out):
    jobs.run(out, file("a.json", text), model=MULTINOMIAL, slice=7)
    assert learnt(out) == counts_of(TICKETS)


@pytest.mark.parametrize(
    "text",
    [
        as_csv(TICKETS[:30]) + as_csv([dict(reversed(t.items())) for t in TICKETS[30:]]),
        as_csv(TICKETS).replace("\n", "\n----,-----\n", 1),
        "text,label\n" + as_csv([{"": n} | t for n, t in enumerate(TICKETS)], header=False),
        as_csv([t | {"text": f'"{t["text"]}\\" "'} for t in TICKETS]),
    ],
    ids=["joined", "sqlcmd", "R", "Spark"],
)
def test_tables_as_programs_write_them(text, file, out):
    jobs.run(out, file("a.csv", text), model=MULTINOMIAL, slice=17)
    assert learnt(out) == counts_of(TICKETS)


def test_partitions_are_fields_and_an_index_is_not(tmp_path, out):
    frame = (
        pandas.DataFrame(TICKETS).rename(columns={"text": "body"}).sample(frac=1, random_state=0)
    )
    frame.assign(wait=pandas.Timedelta(hours=1)).to_parquet(
        tmp_path / "in", partition_cols=["label"]
    )
    done = jobs.run(out, tmp_path / "in")
    assert (done.totals["labels"], done.types) == (60, {"body": "text", "wait": "number"})


def test_subtotals_are_no_records(file, out):
    rows = "N,1,2\nN,2,4\nN Total,3,6\nS,4,8\nS,5,10\nS,1,2\nS Total,10,20\nGrand Total,13,26\n"
    source = file("a.csv", f"region,x,label\n{rows}")
    assert jobs.run(out, source, fields={"features": ["x"]}, **REGRESSION).read == 5


def test_a_folder_for_each_class(out):
    jobs.run(out, CASES / "by_class", model=MULTINOMIAL)
    assert learnt(out) == counts_of(TICKETS[:9])
    assert jobs.run(out, CASES / "by_class").read == 0


def test_a_workbook_whose_labels_are_numbers_and_words(out):
    assert jobs.run(out, CASES / "sheet.xlsx").totals["labels"] == 60
    assert Served(out).model().classes_ == ["101", "foo", "102"]


def test_a_workbook_with_notes_and_a_sheet_for_each_month(tmp_path, out, caplog):
    book = openpyxl.Workbook()
    book.active.append(["Exported for the label review"])
    for part, names in (TICKETS[:30], ["text", "label"]), (TICKETS[30:], ["Label", "Text"]):
        sheet = book.create_sheet()
        for row in ["Tickets"], [], names, *([t[name.lower()] for name in names] for t in part):
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    jobs.run(out, tmp_path / "a.xlsx", model=MULTINOMIAL)
    assert learnt(out) == counts_of(TICKETS)
    assert "Passed over the sheet 'Sheet'" in caplog.text


@pytest.mark.parametrize(
    "content", [(CASES / "noheader.csv").read_text(), "5.1,3.5,a\n4.9,3.0,b\n"]
)
def test_a_missing_header_is_named(content, file, out):
    with pytest.raises(InputError, match=r"no header.*--columns"):
        jobs.run(out, file("a.csv", content))


def test_other_formats_are_called_by_their_names(file, tmp_path, out):
    with zipfile.ZipFile(tmp_path / "a.csv.zip", "w") as archive:
        archive.writestr("a.csv", as_csv(TICKETS))
    for path, kind in (
        (tmp_path / "a.csv.zip", "zip archive"),
        (file("a.arff", "% Iris\n\n@RELATION iris\n@data\n1,a\n"), "ARFF"),
        (file("a.pdf", b"%PDF-1.4\n%\xe2\xe3\n"), "PDF"),
        (file("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500)), "Office file"),
    ):
        with pytest.raises(InputError, match=kind):
            jobs.run(out, path)


def test_a_repeated_column_is_a_list(out):
    jobs.run(out, CASES / "repeated_columns.csv", fields=JIRA | {"keep": ["Labels"]})
    assert jobs.predictions(out)[0]["Labels"] == ["web", "urgent"]


def test_guesses_are_in_the_summary(file, tmp_path):
    unique = jobs.run(tmp_path / "a", CASES / "key_column.csv", fields={"label": "Issue Type"})
    assert (unique.keys, unique.totals["scored"]) == (0, 59)
    assert "key is an ordinary one" in said(unique)
    events = [t | {"Key": n % 3, "time": "2024-01-01"} for n, t in enumerate(TICKETS)]
    keyed = said(jobs.run(tmp_path / "b", file("a.csv", as_csv(events))))
    assert ("3 keys" in keyed, "key in 'Key', time in 'time'" in keyed) == (True, True)


def test_many_keys_are_keys_though_the_first_all_differ(file, out):
    events = [{"key": n % 1100, "label": 0} for n in range(2200)]
    hypotheses = {"hypotheses": {name: {"kind": "bernoulli", "p": 0.5} for name in "ab"}}
    assert jobs.run(out, file("a.csv", as_csv(events)), model=hypotheses).keys == 1100


def test_durations_called_time_and_groups_called_id_are_features(file, out):
    rows = [{"id": n % 3, "time": n * 7 % 31, "size": n, "label": n % 2} for n in range(60)]
    assert set(jobs.run(out, file("a.csv", as_csv(rows))).types) == {"id", "time", "size"}


def test_filler_rows_are_blank(out):
    done = jobs.run(out, CASES / "filler.csv", fields={"features": ["x"]}, **REGRESSION)
    assert (done.read, done.totals["labels"]) == (10, 10)


def test_a_run_that_learns_none_of_its_labels_fails(file, out):
    source = file("a.csv", "x,label\n1,\n2,many\n3,few\n")
    done = jobs.cli("run", source, "--out", out, "--model", "regression", status=1)
    assert "every labelled record was rejected" in done.stderr


def test_a_folder_is_read_whole_and_the_rest_is_named(file, tmp_path, out):
    for n, name in enumerate(["a.jsonl", "b.log", "c.txt", "part-00000-of-00002"]):
        file(f"in/{name}", jobs.lines_of(TICKETS[n::4]))
    file("in/README.md", "# Tickets\n\nThe text, then the label.\n")
    file("in/_SUCCESS", "")
    done = jobs.run(out, tmp_path / "in")
    assert (done.read, "README.md" in said(done), "_SUCCESS" in said(done)) == (60, True, True)


def test_a_field_that_comes_late_is_used(file, out):
    rows = [{"noise": n % 7, "label": "ab"[n * n % 5 % 2]} for n in range(3000)]
    rows = [r | {"plan": r["label"] if n > 1100 else None} for n, r in enumerate(rows)]
    rows[2000]["plan"] = []
    jobs.run(out, file("a.jsonl", jobs.lines_of(rows)))
    assert all(row["prediction"] == row["label"] for row in jobs.predictions(out)[-500:])


def test_a_column_of_numbers_may_come_to_hold_codes(file, out):
    rows = [{"zip": 1000 + n if n < 1200 else "SW1A 1AA", "label": n % 2} for n in range(1300)]
    assert jobs.run(out, file("a.csv", as_csv(rows))).totals["records"] == 1300


def test_a_field_is_known_however_its_words_are_joined(file, out, caplog):
    jobs.run(out, file("a.csv", "capital-gain,label\n" + "1,low\n2,low\n900,high\n990,high\n" * 9))
    later = jobs.run(out, file("b.csv", "capital_gain,label\n950,high\n"))
    asked = ['{"Capital Gain": 940}', '{"gain": 940}']
    (rows,) = predictions(str(out), [], asked, None, None, False, {}, False)
    assert (list(later.types), rows[0]["prediction"]) == (["capital-gain"], "high")
    assert "has not learnt from: gain" in caplog.text


@pytest.mark.parametrize("mark", ",\t")
@pytest.mark.parametrize("order", [1, -1])
def test_stray_quotes_do_not_join_rows(mark, order, file, out):
    texts = ["text", '"Big screen', "cracked case", "no sound", 'it is 27"', "remote lost"]
    rows = zip(texts, ["label", *"abcde"])
    done = jobs.run(out, file("a.csv", "".join(mark.join(row[::order]) + "\n" for row in rows)))
    assert (done.read, done.totals["labels"]) == (5, 5 if mark == "\t" else 4)


def test_prose_with_commas_and_line_breaks_is_one_row(file, out):
    source = file("a.csv", 'text,label\n"Hi, Ann\nit is late, again\nthanks",a\nok,b\n')
    assert jobs.run(out, source).totals["records"] == 2


@pytest.mark.parametrize(
    ("before", "after"),
    [("", "Total,55,110\n"), ("", "Total,55,110"), ("", ",55,110\n"), (",kg,EUR\n", "")],
)
def test_totals_and_units_are_no_records(before, after, file, out):
    rows = "".join(f"item{n},{n},{2 * n}\n" for n in range(1, 11))
    source = file("a.csv", f"name,x,label\n{before}{rows}{after}")
    done = jobs.run(out, source, fields={"features": ["x"]}, slice=4, **REGRESSION)
    assert (done.read, done.passed.total()) == (10, 1)
    assert Served(out).model().coefficients_by_term["x"] == pytest.approx(2, abs=0.01)


def test_total_is_a_class_only_if_it_recurs(file, tmp_path):
    rows = "label,x\n" + "a,1.5\nb,2.25\n" * 5
    jobs.run(tmp_path / "a", file("a.csv", f"{rows}Total,18.75\n"))
    jobs.run(tmp_path / "b", file("b.csv", f"{rows}Total,7\na,2\nb,1\na,3\nTotal,8\n"))
    assert [Served(tmp_path / n).model().class_counts.get("Total") for n in "ab"] == [None, 2]


def test_labels_that_mean_none(file, tmp_path):
    source = file("a.csv", "text,label\na,?\nb,N/A\nc,#N/A\nd,NULL\ne,none\nf,NA\n")
    assert "'N/A' (1)" in said(jobs.run(tmp_path / "a", source))
    jobs.run(tmp_path / "b", source, fields={"no_label": ["?", "n/a", "#n/a", "null"]})
    assert [Served(tmp_path / n).model().classes_ for n in "ab"] == [["none"], ["none", "NA"]]


@pytest.mark.parametrize(("form", "hint"), [("{}.5", "--model regression"), ("u{}", "different")])
def test_labels_that_are_no_classes_get_a_hint(form, hint, file, out):
    rows = [ticket | {"label": form.format(n)} for n, ticket in enumerate(TICKETS)]
    assert hint in said(jobs.run(out, file("a.csv", as_csv(rows))))


def test_a_key_does_not_reach_the_terminal_as_a_control_code(file, out):
    jobs.run(out, jobs.write(file("a.jsonl", ""), [t | {"key": "\x1b[2J"} for t in TICKETS]))
    shown = jobs.cli("show", out).stdout
    assert ("\x1b" in shown, shown.count("\\x1b[2J")) == (False, 2)


def test_a_local_job_does_not_take_a_bucket_for_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SettingsError, match="needs a folder here"):
        jobs.run("gs://bucket/job", CASES / "array.json")
    assert os.listdir() == []


def test_a_dotted_capital_i_is_an_i():
    assert bs.tokenize("İptal iptal İPTAL") == {"iptal": 3}
