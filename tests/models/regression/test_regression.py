import math

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import bayes_stream as bs
from tests import streams

mp.mp.dps = 80


def batch(rows, ys, covariance, mean, noise, query):
    """The coefficients, predictive mean and variance, and log evidence, in high precision."""
    design, labels, query = mp.matrix(rows), mp.matrix(ys), mp.matrix(query)
    prior, mean = mp.matrix(covariance) ** -1, mp.matrix(mean)
    unit = mp.mpf(noise or 1)
    precision = prior + design.T * design / unit
    weights = precision**-1 * (prior * mean + design.T * labels / unit)
    errors, moved = labels - design * weights, weights - mean
    squares = (errors.T * errors)[0] / unit + (moved.T * prior * moved)[0]
    half, volume = mp.mpf(len(ys)) / 2, mp.log(mp.det(prior) / mp.det(precision)) / 2
    variance = unit + (query.T * precision**-1 * query)[0]
    if noise:
        evidence = volume - half * mp.log(2 * mp.pi * unit) - squares / 2
    else:
        evidence = volume + mp.loggamma(half) - half * mp.log(mp.pi * squares)
        variance *= squares / (len(ys) - 2)
    return [*map(float, weights)], *map(float, ((query.T * weights)[0], variance, evidence))


def assert_equals_batch(model, query, expected):
    _, mean, variance, evidence = expected
    assert model.predict_distribution_one(query) == pytest.approx((mean, variance**0.5), rel=1e-9)
    assert model.log_evidence == pytest.approx(evidence, rel=1e-9)


def powers(x, degree):
    return [mp.mpf(x) ** power for power in range(degree + 1)]


@pytest.mark.parametrize("noise", [1.0, None])
def test_degree_five_over_a_wide_range(noise):
    rng = np.random.default_rng(0)
    xs = rng.uniform(0, 1000, 300).tolist()
    ys = (1 + 2 * np.array(xs) + rng.normal(size=300)).tolist()
    model = bs.BayesianRegression(degree=5, prior_variance=4, noise_variance=noise)
    model.predict_learn_many(xs, ys)
    expected = batch([powers(x, 5) for x in xs], ys, 4 * np.eye(6), [0] * 6, noise, powers(700, 5))
    assert_equals_batch(model, 700, expected)
    np.testing.assert_allclose(model.coefficients, expected[0], rtol=1e-9)


def test_a_duplicated_column_and_a_full_prior():
    xs, ys = streams.points(100)
    covariance, mean = [[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 3]], [1, 0, -1]
    model = bs.BayesianRegression(1, covariance, mean, noise_variance=0.25, fields=["a", "b"])
    model.predict_learn_many([{"b": x, "a": x} for x in xs], ys)
    expected = batch([[1, x, x] for x in xs], ys, covariance, mean, 0.25, [1, 1, 2])
    assert_equals_batch(model, [1, 2], expected)
    np.testing.assert_allclose(model.coefficients, expected[0], rtol=1e-9)


def test_the_evidence_is_the_product_of_the_predictions():
    xs, ys = streams.points(200)
    model = bs.BayesianRegression(degree=2, prior_variance=1, noise_variance=0.1)
    means, stddevs = model.predict_learn_many(xs, ys).T
    assert model.log_evidence == pytest.approx(stats.norm.logpdf(ys, means, stddevs).sum())


def test_a_flat_prior_recovers_an_exact_polynomial():
    model = bs.BayesianRegression(degree=5, prior_variance=math.inf)
    assert model.predict_distribution_one(1).stddev == math.inf
    for x in [0, 0, *range(21)]:
        model.learn_one(x, sum(x**power for power in range(6)))
    np.testing.assert_allclose(model.coefficients, 1, rtol=1e-8)


def test_the_interval_is_the_classical_one_under_a_flat_prior():
    xs, ys = streams.points(12)
    model, line = bs.BayesianRegression(prior_variance=math.inf), stats.linregress(xs, ys)
    model.predict_learn_many(xs, ys)
    noise = line.stderr**2 * np.var(xs) * 12
    expected = stats.t.interval(0.9, 10, line.intercept, (noise + line.intercept_stderr**2) ** 0.5)
    assert model.predict_interval_one(0, 0.9) == pytest.approx(expected)


@pytest.mark.parametrize("kind", [bs.BayesianRegression, bs.PolynomialPosterior])
def test_the_noise_is_learnt(kind):
    rng, model = np.random.default_rng(0), kind()
    xs = rng.uniform(0, 100, 1000)
    model.predict_learn_many(xs, 5000 + 3 * xs + rng.normal(0, 10, 1000))
    assert model.predict_distribution_one(50).stddev == pytest.approx(10, rel=0.05)


def test_an_absent_feature_returns_to_its_prior_and_no_further():
    model = bs.BayesianRegression(prior_variance=2, noise_variance=1, half_life=10)
    model.predict_learn_many([{"a": x, "b": x * x} for x in range(20)], range(20))
    variances = []
    for step in range(400):
        model.learn_one({"a": step % 5}, step % 5)
        variances.append(model.covariance[model.terms.index("b")].max())
    assert variances[0] < 0.01
    assert variances[300] == pytest.approx(2, rel=1e-3)
    assert max(variances) <= 2 + 1e-12


def enumerated(xs, ys, query, max_degree):
    """The g-prior's posterior over degrees, prediction and evidence, by one solve per degree."""
    count, labels, models = len(xs), mp.matrix(ys), []
    level = mp.fsum(ys) / count
    total = mp.fsum((y - level) ** 2 for y in ys)
    for degree in range(max_degree + 1):
        design, at = mp.matrix([powers(x, degree) for x in xs]), mp.matrix(powers(query, degree))
        inverse = (design.T * design) ** -1
        weights = inverse * design.T * labels
        residual = mp.norm(labels - design * weights) ** 2
        for g in (count * mp.mpf(10) ** power for power in range(-2, 14)):
            shrink, squares = g / (1 + g), (total + g * residual) / (1 + g)
            evidence = (1 + g) ** (-degree / 2) * (mp.pi * squares) ** (-(count - 1) / 2)
            leverage = shrink * (at.T * inverse * at)[0] + (1 - shrink) / count
            mean = level + shrink * ((at.T * weights)[0] - level)
            models.append((degree, evidence, mean, squares / (count - 3) * (1 + leverage)))
    mass = mp.fsum(model[1] for model in models)
    posterior = {
        k: float(sum(e for d, e, *_ in models if d == k) / mass) for k in range(degree + 1)
    }
    mean = mp.fsum(e * m for _, e, m, _ in models) / mass
    variance = mp.fsum(e * (v + (m - mean) ** 2) for _, e, m, v in models) / mass
    evidence = mp.log(mass / len(models) * mp.gamma((count - 1) / 2) / mp.sqrt(count))
    return posterior, (float(mean), float(variance) ** 0.5), float(evidence)


def test_the_posterior_over_degrees_equals_enumeration():
    xs, ys = streams.points(40)
    model = bs.PolynomialPosterior()
    model.predict_learn_many(xs, ys)
    posterior, predictive, evidence = enumerated(xs, ys, 1.5, 8)
    assert model.posterior == pytest.approx(posterior, rel=1e-9)
    assert model.predict_distribution_one(1.5) == pytest.approx(predictive, rel=1e-9)
    assert model.log_evidence == pytest.approx(evidence, rel=1e-9)


@pytest.mark.parametrize("hyperparameters", ["integrate", "best"])
def test_cubics_at_any_scale(hyperparameters):
    rng, found, covered = np.random.default_rng(0), 0, []
    for _ in range(100):
        u, (x_unit, y_unit) = rng.uniform(-1, 1, 320), 10 ** rng.uniform(-6, 6, 2)
        curve = np.polyval([rng.choice([-1, 1]) * rng.uniform(0.5, 2), *rng.normal(size=3)], u)
        xs, ys = (u + rng.normal(0, 100)) * x_unit, (curve + rng.normal(50, 0.2, 320)) * y_unit
        model = bs.PolynomialPosterior(hyperparameters=hyperparameters)
        model.predict_learn_many(xs[:300], ys[:300])
        found += model.leading == 3
        intervals = map(model.predict_interval_one, xs[300:])
        covered += [low <= y <= high for (low, high), y in zip(intervals, ys[300:])]
    assert found >= 90
    assert 0.93 <= np.mean(covered) <= 0.97


def test_a_fading_curve_follows_unix_time_for_a_million_points():
    steps = np.arange(1_000_000)
    ys = np.sin(steps / 2000) + np.random.default_rng(0).normal(0, 0.1, len(steps))
    forecasts = bs.PolynomialPosterior(half_life=100).predict_learn_many(1.7e9 + 60 * steps, ys)
    assert np.isfinite(forecasts[4:]).all()
    assert np.std(forecasts[-50_000:, 0] - ys[-50_000:]) < 0.105


def test_few_distinct_x_and_a_constant_y():
    model = bs.PolynomialPosterior()
    model.predict_learn_many([1, 2, 3] * 30, [1.1, 4, 9.2, 0.9, 4.1, 8.8] * 15)
    assert model.leading == 2
    assert model.posterior[3] == 0
    flat = bs.PolynomialPosterior()
    flat.predict_learn_many(range(10), [7] * 10)
    assert (flat.leading, flat.predict_one(20)) == (0, 7)


def test_the_leading_degrees_coefficients_are_those_of_a_batch_fit():
    xs = np.linspace(100, 140, 200)
    ys = 3 - 2 * xs + 0.5 * xs**2 + np.random.default_rng(0).normal(0, 0.1, 200)
    (curve := bs.PolynomialPosterior()).predict_learn_many(xs, ys)
    assert curve.terms == ["1", "x", "x^2"]
    np.testing.assert_allclose(curve.coefficients, np.polyfit(xs, ys, 2)[::-1], rtol=1e-3)
