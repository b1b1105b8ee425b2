"""An id alone does not show that two records are one."""

import math

import pytest

from bayes_stream.cli import summary
from bayes_stream.learner.intake.past import Past
from bayes_stream.learner.serving import Served
from tests import jobs, streams
from tests.jobs import MULTINOMIAL
from tests.learners import Driver

EVENTS = [{**event, "key": None, "id": n % 200} for n, event in enumerate(streams.events(400))]
MONDAY, TUESDAY = EVENTS[:200], EVENTS[200:]


def unlabelled(events):
    return [event | {"label": None} for event in events]


def labels_of(events):
    return [{"id": event["id"], "label": event["label"]} for event in events]


def counts(*events, **policy):
    return Driver(**policy).feed(*events).restart().learner().model.counts()


@pytest.mark.parametrize("policy", [{}, {"max_remembered": 10}])
def test_ids_that_start_again(policy):
    both = counts(*(event | {"id": None} for event in EVENTS))
    assert counts(*MONDAY, *unlabelled(TUESDAY), **policy) == counts(*MONDAY)
    assert counts(*MONDAY, *TUESDAY, *MONDAY, *TUESDAY, **policy) == both
    assert counts(*MONDAY, *unlabelled(TUESDAY), *labels_of(TUESDAY), **policy) == both
    resent = *unlabelled(MONDAY), *labels_of(MONDAY)
    assert counts(*MONDAY, *unlabelled(TUESDAY), *resent, **policy) == counts(*MONDAY)


def test_a_record_from_long_ago_is_corrected_if_it_comes_with_the_label():
    first, driver = MONDAY[0] | {"label": "other"}, Driver(max_remembered=10).feed(*MONDAY)
    assert driver.feed(*labels_of([MONDAY[0], first])).codes == ["cannot_unlearn"]
    assert driver.feed(first, first).learner().model.counts() == counts(first, *MONDAY[1:])


def test_repeats_are_known_beyond_the_records_that_are_remembered(tmp_path):
    events = [{"id": n, "text": f"w{n % 50}", "label": n % 2} for n in range(100_001)]
    jobs.run(tmp_path / "out", jobs.write(tmp_path / "a.jsonl", events), model=MULTINOMIAL)
    done = jobs.run(tmp_path / "out", jobs.write(tmp_path / "b.jsonl", [events[-1], *events[:-1]]))
    assert (done.totals["duplicates"], done.totals["labels"]) == (100_001, 0)


def test_the_past_keeps_at_least_its_limit_in_16_bytes_each():
    past = Past(50_000)
    for n in range(150_000):
        past.add(str(n), "text", n % 3 or math.nan)
    (restored := Past(50_000)).restore(runs := past.export())
    assert len(restored.among([str(n) for n in range(100_000, 160_000)])) == 50_000
    assert [restored.label_of("120001", x) for x in ("text", None, "other")] == [1, 1, None]
    assert sum(r.ids.nbytes + r.contents.nbytes + r.labels.nbytes for r in runs) < 16 * 60_000


def test_an_id_that_pandas_wrote_as_a_fraction():
    assert counts({"id": 1, "text": "late"}, {"id": "1.0", "label": "a"}) == {"late": {"a": 1}}


@pytest.mark.parametrize("content", [{"text": None}, {"body": "late"}])
def test_records_that_wait_as_labels_are_explained(content, tmp_path):
    events = [{"id": 0, "text": "hi", "label": "a"}, {"id": 1, "label": "a"} | content]
    done = jobs.run(tmp_path / "out", jobs.write(tmp_path / "a.jsonl", events))
    said = " ".join(summary.lines(done, 1, "out"))
    assert (
        f"another name than 'text'. Those here have the fields 'id', 'label', {min(content)!r}"
        in said
    )


def test_spellings_of_a_key(tmp_path):
    events = [
        {"key": key, "text": "a", "label": "b"} for key in ("café", "café ", "cafe\u0301", "Café")
    ]
    done = jobs.run(tmp_path / "out", jobs.write(tmp_path / "a.jsonl", events))
    assert Served(tmp_path / "out").model("café ").class_counts == {"b": 3}
    assert "'Café' and 'café'" in " ".join(summary.lines(done, 1, "out"))
