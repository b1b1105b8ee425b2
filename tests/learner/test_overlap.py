import random

import bayes_stream as bs
from bayes_stream.learner.events import Batch, Event
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.output import Output
from bayes_stream.learner.policy import Policy
from bayes_stream.learner.rounds import take_turns
from tests import streams
from tests.learners import Driver


def eventful_stream():
    """Late and corrected labels, repeats, refusals and new classes, all along."""
    rng, stream = random.Random(0), []
    for n, event in enumerate(streams.events(4000)):
        label = {"id": event["id"], "label": f"{event['label']}{rng.randrange(1 + n // 500)}"}
        stream += [(n, {"id": event["id"], "text": event["text"]}), (n + rng.randrange(900), label)]
        extra = rng.choice([label, label | {"label": "other"}, {"stray": 1}, *[None] * 20])
        stream += [(n + 1000, extra)] if extra else []
    return [event for _, event in sorted(stream, key=lambda pair: pair[0])]


def test_a_block_that_is_worked_on_by_two_threads_gives_what_small_ones_do():
    events = eventful_stream()
    whole, pieces = Driver(bs.AutoNB()).feed(*events), Driver(bs.AutoNB())
    for start in range(0, len(events), 700):
        pieces.feed(*events[start : start + 700])

    def scheduled(driver):
        reports = (report for report in driver.reports if report["scheduled"])
        return [repr(sorted((r | {"written_at": 0, "drift": 0}).items())) for r in reports]

    assert whole.report["corrections"]
    assert whole.report["rejects"]
    assert scheduled(whole) == scheduled(pieces)
    assert (whole.predictions, whole.drift) == (pieces.predictions, pieces.drift)
    assert whole.learner().to_bytes() == pieces.learner().to_bytes()


class Unforeseeing(bs.GaussianNB):
    def check(self, x, y=None):
        pass


def test_what_the_model_refuses_is_counted_in_every_later_report():
    events = [Event({"height": "tall" if n == 50 else n}, f"{n % 2}") for n in range(4000)]
    work = Learner("", Unforeseeing(), Policy()).take(Batch("", events))
    take_turns([work], out := Output(), threaded=True)
    reports = [report for some in out.reports for report in some.rows()]
    assert [report["rejects"] for report in reports] == [{"bad_value": 1}] * 22
