"""Made-up series with changes and without, and tests between arms."""

import numpy as np

import bayes_stream as bs


def changes_in(values):
    (model := bs.ChangePoint()).predict_learn_many([{}] * len(values), np.asarray(values, float))
    return model.changes


def correlated(rng, count, strength):
    values = rng.normal(size=count)
    for index in range(1, count):
        values[index] += strength * values[index - 1]
    return values


def _spiked(rng, count):
    return rng.normal(size=count) + (np.arange(count) % 97 == 50) * rng.choice([-15, 15], count)


def _along(count):
    return np.linspace(0, 1, count)


STEADY = {
    "white noise": lambda rng, n: rng.normal(1e6, 3, n),
    "heavy tails": lambda rng, n: rng.standard_t(3, n),
    "correlated noise": lambda rng, n: correlated(rng, n, 0.7),
    "spikes": _spiked,
    "a rate of 1%": lambda rng, n: rng.random(n) < 0.01,
    "a rate of 30%": lambda rng, n: rng.random(n) < 0.3,
    "rare events": lambda rng, n: rng.poisson(0.3, n),
    "counts": lambda rng, n: rng.poisson(8, n),
}
SMOOTH = {
    "a line": lambda rng, n: 30 * _along(n) + rng.normal(size=n),
    "a faint line": lambda rng, n: 2 * _along(n) + rng.normal(size=n),
    "growth": lambda rng, n: np.exp(3 * _along(n)) * (1 + 0.02 * rng.normal(size=n)),
    "a parabola": lambda rng, n: 40 * (_along(n) - 0.4) ** 2 + rng.normal(size=n),
    "waves": lambda rng, n: 8 * np.sin(12 * _along(n)) + rng.normal(size=n),
    "a walk": lambda rng, n: rng.normal(0.2, 1, n).cumsum(),
    "no noise": lambda rng, n: np.log(1 + 9 * _along(n)),
}
SHIFTS = {  # how long to wait, and the series
    "one stddev": (300, lambda rng, after: rng.normal(1.0 * after)),
    "half a stddev": (1000, lambda rng, after: rng.normal(0.5 * after)),
    "1% to 3%": (3000, lambda rng, after: rng.random(len(after)) < 0.01 + 0.02 * after),
    "3 to 5 events": (300, lambda rng, after: rng.poisson(3 + 2 * after)),
}


def delay_and_error(name, runs, before=2000):
    """Medians, of the first change declared after the true one."""
    (wait, make), found = SHIFTS[name], []
    for seed in range(runs):
        changes = changes_in(make(np.random.default_rng(seed), np.arange(before + wait) >= before))
        later = [
            (c.declared - before, abs(c.onset - before)) for c in changes if c.declared >= before
        ]
        found.append(later[0] if later else (wait, wait))
    return np.median(found, axis=0)


def ab_test(
    rates, labels, seed, draw=lambda rng, rates: rng.random(len(rates)) < rates, **settings
):
    rng, records = np.random.default_rng(seed), [{"variant": name} for name in "abcdefgh"]
    arms, test = rng.integers(len(rates), size=labels), bs.ABTest(**settings)
    test.predict_learn_many(
        [records[arm] for arm in arms.tolist()], draw(rng, np.array(rates)[arms])
    )
    return test
