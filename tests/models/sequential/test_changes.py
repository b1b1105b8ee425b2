import numpy as np
import pytest

import bayes_stream as bs
from tests import series
from tests.series import changes_in

STEPS = np.random.default_rng(0).normal(np.repeat([0, 5, 2], [150, 1300, 100]))


def test_each_change_has_its_onset_and_values():
    changes = changes_in(STEPS)
    assert [change.onset for change in changes] == pytest.approx([150, 1450], abs=1)
    values = [value for change in changes for value in (change.before, change.after)]
    assert values == pytest.approx([0, 5, 5, 2], abs=1)
    assert all(change.probability > 0.95 for change in changes)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (-1e6, 0), (1, 1e7)])
def test_units_do_not_matter(scale, shift):
    def found(values):
        return [(change.onset, change.declared) for change in changes_in(values)]

    assert found(STEPS * scale + shift) == found(STEPS)


@pytest.mark.parametrize("name", series.SMOOTH)
@pytest.mark.parametrize("count", [15, 100, 1000])
def test_a_smooth_trend_is_no_change(name, count):
    made = (series.SMOOTH[name](np.random.default_rng(seed), count) for seed in range(10))
    assert sum(map(len, map(changes_in, made))) <= 1


@pytest.mark.parametrize("name", series.STEADY)
def test_steady_noise_is_seldom_a_change(name):
    found = changes_in(series.STEADY[name](np.random.default_rng(1), 20_000))
    assert len(found) <= (8 if name == "heavy tails" else 2)


@pytest.mark.parametrize(
    ("name", "most"), [("one stddev", 30), ("half a stddev", 120), ("3 to 5 events", 30)]
)
def test_a_shift_is_soon_found(name, most):
    assert series.delay_and_error(name, 15, before=500)[0] <= most


def test_a_bend_is_a_change():
    values = np.random.default_rng(0).normal(np.abs(np.arange(120) - 70))
    assert [change.onset for change in changes_in(values)] == pytest.approx([70], abs=3)


def test_the_posterior_favours_the_true_onset_before_it_is_sure():
    model = bs.ChangePoint(threshold=1 - 1e-15)
    model.predict_learn_many([{}] * 156, STEPS[:156])
    posterior = model.posterior
    assert sum(posterior.values()) == pytest.approx(1)
    assert (max(posterior, key=posterior.get), model.changes) == (150, [])


def test_memory_stops_growing():
    model, sizes = bs.ChangePoint(), []
    for _ in range(2):
        model.predict_learn_many([{}] * 3000, np.arange(3000) % 3 / 2)
        sizes.append(model.nbytes)
    assert sizes[0] == sizes[1]
