"""A/B tests and change points, on made-up streams."""

from collections import Counter
from functools import partial
from statistics import median

import numpy as np

from benchmarks.speed import RUNS, seconds
from tests import series
from tests.series import ab_test, changes_in


def ab_tests(data, scratch):
    """Of 1,000 tests of equal arms, watched for 20,000 labels, the share that name a winner and
    that are called uneven. Then the median labels to a decision, for 5% against 8%."""
    for arms in 2, 4:
        rates = np.geomspace(0.01, 0.5, 1000).tolist()
        tests = [ab_test([rate] * arms, 20_000, seed) for seed, rate in enumerate(rates)]
        named, uneven = np.mean([(bool(test.decision), test.is_uneven) for test in tests], axis=0)
        yield f"{arms} equal arms", f"{named:.3f}", f"{uneven:.3f}"
    decisions = [ab_test([0.05, 0.08], 12_000, seed).decision for seed in range(1000)]
    winners = Counter(decision and decision[0] for decision in decisions)
    yield "5% against 8%", f"{median(d[1] if d else 12_000 for d in decisions):,.0f}", f"{winners}"


def change_points(data, scratch):
    """Changes declared in 20,000 steady points, as a mean of 20 series, and in smooth series of
    three lengths, of 50. Then the median delay and error of the onset, after 2,000 points."""
    for kinds, counts, runs in (series.STEADY, [20_000], 20), (series.SMOOTH, [30, 200, 1000], 50):
        for name, make in kinds.items():
            rngs = list(map(np.random.default_rng, range(runs)))
            yield (
                name,
                *(f"{np.mean([len(changes_in(make(r, n))) for r in rngs]):.2f}" for n in counts),
            )
    for name in series.SHIFTS:
        yield name, *(f"{figure:.0f}" for figure in series.delay_and_error(name, 200))


def change_point_speed(data, scratch):
    """Points a second on 20,000 with a change every 2,000. Each peer starts afresh at each."""
    import changepoint
    import changepoint_online

    values = np.random.default_rng(0).normal(2.0 * (np.arange(20_000) // 2000 % 2))
    parts = [part.tolist() for part in values.reshape(-1, 2000)]

    def bocpd():
        for part in parts:
            detector = changepoint.Bocpd(prior=changepoint.NormalGamma(), lam=2000)
            for value in part:
                detector.step(value)

    def focus():
        for part in parts:
            detector = changepoint_online.Focus(changepoint_online.Gaussian())
            for value in part:
                detector.update(value)
                detector.statistic()

    timers = {
        "ours": partial(changes_in, values),
        "changepoint": bocpd,
        "changepoint-online": focus,
    }
    times = [list(map(seconds, timers.values())) for _ in range(RUNS)]
    for name, own in zip(timers, zip(*times)):
        yield name, f"{len(values) / median(own):,.0f}"
