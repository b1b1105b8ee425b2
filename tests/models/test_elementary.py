import numba
import numpy as np

from bayes_stream.models.elementary import exp, log, rough_log


def apply(function, values):
    compiled = numba.njit(lambda x: function(x))
    return np.array([compiled(value) for value in values])


def test_exp_and_log_match_the_c_library():
    powers = np.random.default_rng(0).uniform(-700, 700, 5000)
    np.testing.assert_allclose(apply(exp, powers), np.exp(powers), rtol=1e-15)
    values = np.concatenate([np.exp(powers), 1 + powers * 1e-9, 1 + powers * 1e-3])
    np.testing.assert_allclose(apply(log, values), np.log(values), rtol=1e-15)
    assert apply(exp, [0.0, -1e300, -np.inf]).tolist() == [1, 0, 0]


def test_the_rough_log_is_within_its_bound():
    values = np.geomspace(1e-3, 1e12, 1000)
    np.testing.assert_allclose(apply(rough_log, values), np.log(values), atol=0.06)
