import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from river import naive_bayes as river_nb
from sklearn import naive_bayes as sk
from sklearn.feature_extraction.text import CountVectorizer

import bayes_stream as bs
from tests import streams

FIELDS = "outlook", "temperature", "humidity", "windy"
# Quinlan (1986), "Induction of decision trees".
WEATHER = [
    day.split()
    for line in (
        "sunny hot high false no|sunny hot high true no|overcast hot high false yes",
        "rainy mild high false yes|rainy cool normal false yes|rainy cool normal true no",
        "overcast cool normal true yes|sunny mild high false no|sunny cool normal false yes",
        "rainy mild normal false yes|sunny mild normal true yes|overcast mild high true yes",
        "overcast hot normal false yes|rainy mild high true no",
    )
    for day in line.split("|")
]
CHINA = (
    ["chinese beijing chinese", "chinese chinese shanghai", "chinese macao", "tokyo japan chinese"],
    ["yes", "yes", "yes", "no"],
)
QUERY = "chinese chinese chinese tokyo japan"


def fit(model, xs, ys, weights=None):
    model.predict_learn_many(xs, ys, weights)
    return model


def day(text):
    return dict(zip(FIELDS, text.split()))


def weather(**settings):
    days = [dict(zip(FIELDS, row)) for row in WEATHER]
    return fit(bs.CategoricalNB(**settings), days, [row[-1] for row in WEATHER])


def assert_agrees(model, xs, oracle, matrix):
    ours = model.predict_learn_many(xs)[:, [model.classes_.index(c) for c in oracle.classes_]]
    np.testing.assert_allclose(ours, oracle.predict_proba(matrix), atol=1e-9)


def test_weather_without_smoothing():
    model, query = weather(alpha=0), day("sunny cool high true")
    joint = {name: math.exp(value) for name, value in model.log_joint_one(query).items()}
    assert joint == pytest.approx({"no": 0.020571, "yes": 0.005291}, abs=5e-7)
    assert model.predict_proba_one(query)["no"] == pytest.approx(0.795417349, abs=1e-9)
    assert model.predict_proba_one(day("overcast cool high true")) == {"no": 0, "yes": 1}


def test_a_category_is_the_same_however_it_is_typed():
    model = bs.CategoricalNB(pseudo_counts={"shop": {"a": {"CAFÉ": 1}}})
    for shop in "Café", "cafe\u0301", "ｃａｆé", "Bar", "BAR":
        model.learn_one({"shop": shop}, "a")
    assert model.conditionals("shop")["a"] == pytest.approx({"café": 5 / 8, "bar": 3 / 8})


def test_weather_with_laplace():
    model = weather(alpha=1)
    for query, chance in (
        ("sunny cool high true", 0.720066651),
        ("rainy hot high false", 0.553612461),
    ):
        assert model.predict_proba_one(day(query))["no"] == pytest.approx(chance, abs=1e-9)
    outlook, windy = model.conditionals("outlook"), model.conditionals("windy")
    assert outlook["yes"] == pytest.approx({"sunny": 3 / 12, "overcast": 5 / 12, "rainy": 4 / 12})
    assert outlook["no"] == pytest.approx({"sunny": 4 / 8, "overcast": 1 / 8, "rainy": 3 / 8})
    assert windy["yes"] == pytest.approx({"false": 7 / 11, "true": 4 / 11})
    assert windy["no"] == pytest.approx({"false": 3 / 7, "true": 4 / 7})
    assert model.conditionals("humidity")["no"] == pytest.approx({"high": 5 / 7, "normal": 2 / 7})
    assert model.conditionals("temperature")["yes"]["mild"] == pytest.approx(5 / 12)


@pytest.mark.parametrize(
    ("kind", "chance"),
    [(bs.MultinomialNB, 0.68975861), (bs.BernoulliNB, 0.19106679), (bs.ComplementNB, 0.42565007)],
)
def test_the_textbook_documents(kind, chance):
    assert fit(kind(), *CHINA).predict_proba_one(QUERY)["yes"] == pytest.approx(chance, abs=1e-8)


@pytest.mark.parametrize("name", ["MultinomialNB", "BernoulliNB", "ComplementNB"])
@pytest.mark.parametrize(
    ("ours", "reading"),
    [
        ({"alpha": 1}, {}),
        ({"alpha": 1e-6}, {}),
        ({"alpha": 0.3, "half_life": 5}, {}),
        ({"alpha": 0.3, "pairs": True}, {"ngram_range": (1, 2)}),
        ({"alpha": 1, "stop_words": ["W0", "w1"]}, {"stop_words": ["w0", "w1"]}),
        ({"alpha": 1, "vocabulary": ["w0", "w5", "nil"]}, {"vocabulary": ["w0", "w5", "nil"]}),
    ],
)
def test_word_models_agree_with_scikit_learn(name, ours, reading):
    texts, labels = streams.documents(420, length=60)
    weights = np.random.default_rng(0).choice([0.25, 1, 3], 400)
    model = fit(getattr(bs, name)(**ours), texts[:400], labels[:400], weights)
    faded = weights * 0.5 ** (np.arange(400)[::-1] / ours.get("half_life", math.inf))
    words = CountVectorizer(**reading).fit(texts[:400])
    oracle = getattr(sk, name)(alpha=ours["alpha"])
    oracle.fit(words.transform(texts[:400]), labels[:400], faded)
    assert_agrees(model, texts[400:], oracle, words.transform(texts[400:]))
    theirs = np.exp(oracle.feature_log_prob_[0] * (-1 if name == "ComplementNB" else 1))
    expected = dict(zip(words.get_feature_names_out(), theirs))
    assert model.conditionals()["c0"] == pytest.approx(expected)


def test_fractional_counts_agree_with_scikit_learn():
    matrix = np.random.default_rng(0).gamma(0.3, 10, (60, 8))
    records, labels = [dict(enumerate(row)) for row in matrix], np.arange(60) % 3
    oracle = sk.MultinomialNB().fit(matrix, labels)
    assert_agrees(fit(bs.MultinomialNB(), records, labels), records, oracle, matrix)


def test_tables_agree_with_scikit_learn():
    records, labels = zip(*[(x, y) for x, y in zip(*streams.table(400)) if len(x) == 5])
    numbers = [[x["height"], x["spend"]] for x in records]
    codes = [["rgby".index(x["colour"]), x["member"]] for x in records]
    counts = CountVectorizer().fit_transform(x["text"] for x in records)
    gaussian, categorical = (
        sk.GaussianNB().fit(numbers, labels),
        sk.CategoricalNB().fit(codes, labels),
    )
    xs = streams.only(records, "height", "spend")
    assert_agrees(fit(bs.GaussianNB(), xs, labels), xs, gaussian, numbers)
    xs = streams.only(records, "colour", "member")
    assert_agrees(fit(bs.CategoricalNB(), xs, labels), xs, categorical, codes)
    joint = (
        gaussian.predict_joint_log_proba(numbers)
        + categorical.predict_joint_log_proba(codes)
        + sk.MultinomialNB().fit(counts, labels).predict_joint_log_proba(counts)
        - 2 * categorical.class_log_prior_
    )
    mixed = fit(bs.MixedNB(), records, labels)
    for x, row in zip(records, joint):
        assert mixed.log_joint_one(x) == pytest.approx(dict(zip(gaussian.classes_, row)))


def test_rivers_rule_for_unseen_words():
    theirs, query = river_nb.MultinomialNB(), f"{QUERY} new words"
    for text, label in zip(*CHINA):
        theirs.learn_one(Counter(text.split()), label)
    ours = fit(bs.MultinomialNB(unseen="smooth"), *CHINA).predict_proba_one(query)
    assert ours == pytest.approx(theirs.predict_proba_one(Counter(query.split())))


def test_pseudo_counts_by_value_and_class():
    model = weather(alpha=0, pseudo_counts={"windy": {"no": {True: 5, "gusty": 2}}})
    expected = {"true": 8 / 12, "gusty": 2 / 12, "false": 2 / 12}
    assert model.conditionals("windy")["no"] == pytest.approx(expected)
    no, yes = 5 / 14 * 8 / 12, 9 / 14 * 3 / 9
    assert model.predict_proba_one({"windy": True})["no"] == pytest.approx(no / (no + yes))


def test_a_retired_class_comes_back_with_its_pseudo_counts():
    model = fit(bs.MultinomialNB(pseudo_counts={"a": {"x": 50}}), ["y", "y"], "ab")
    before = model.predict_proba_one("x")
    model.retire_class("a")
    assert fit(model, ["y"], "a").predict_proba_one("x") == before


def test_unseen_features_say_nothing():
    words = fit(bs.MultinomialNB(), ["cloudy cold", "sunny warm"], "ab")
    assert words.predict_proba_one("new word") == {"a": 0.5, "b": 0.5}
    categories = fit(bs.CategoricalNB(), [{"f": 0}, {"f": 1}], "ab")
    assert categories.predict_proba_one({"f": 2}) == {"a": 0.5, "b": 0.5}


@pytest.mark.parametrize("kind", [bs.AutoNB, bs.MultinomialNB, bs.BernoulliNB, bs.ComplementNB])
def test_one_empty_text(kind):
    assert kind().predict_proba_one("anything") == {}
    assert fit(kind(), [""], ["a"]).predict_one("anything") == "a"
    assert sum(fit(kind(), [""], ["a"]).predict_proba_one("anything").values()) == 1


def test_a_gaussian_with_no_variance():
    model = fit(bs.GaussianNB(), [{"x": x} for x in (1, 1, 2, 4)], "aabb")
    assert 0.99 < model.predict_proba_one({"x": 1})["a"] <= 1


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_gaussian_tails_at_any_scale(unit):
    model = fit(bs.GaussianNB(), [{"x": x * unit} for x in (0, 1, 2, 10, 11)], "aaabb")
    chances = model.predict_proba_one({"x": 15 * unit})
    odds = math.log(1.5) - 0.5 * math.log(8 / 3) - 14**2 * 0.75 + 4.5**2 * 2
    assert math.log(chances["a"]) == pytest.approx(odds, rel=1e-6)


@pytest.mark.parametrize("kind", [bs.MultinomialNB, bs.ComplementNB, bs.CategoricalNB, bs.MixedNB])
def test_a_given_class_prior_is_used(kind):
    model = fit(kind(class_prior={"a": 0.9, "b": 0.1}), ["x", "y", "y"], "abb")
    assert model.predict_proba_one("other") == pytest.approx({"a": 0.9, "b": 0.1})
    with pytest.raises(ValueError, match="'c' is not in class_prior"):
        model.learn_one("x", "c")


def test_maximum_likelihood_ignores_the_class_sizes():
    xs, ys = [{"f": 1}] * 4 + [{"f": 0}] * 6 + [{"f": 1}], "a" * 10 + "b"
    assert fit(bs.CategoricalNB(), xs, ys).predict_one({"f": 1}) == "a"
    assert fit(bs.CategoricalNB(decision="ml"), xs, ys).predict_one({"f": 1}) == "b"


@pytest.mark.parametrize("kind", [bs.MultinomialNB, bs.BernoulliNB, bs.ComplementNB])
def test_a_record_impossible_under_every_class(kind):
    model = fit(kind(alpha=0), ["x", "y"], "ab")
    assert model.predict_proba_one("x y") == pytest.approx({"a": 0.5, "b": 0.5})


@pytest.mark.parametrize("count", [math.nan, math.inf, -1])
def test_a_bad_count_is_refused(count):
    model = fit(bs.MultinomialNB(), *CHINA)
    before = model.to_bytes()
    with pytest.raises(ValueError, match="field 'bad' must be a number from 0"):
        model.learn_one({"good": 1, "bad": count}, "new")
    assert model.to_bytes() == before


def test_an_endless_vocabulary_stays_under_the_cap_and_keeps_what_tells():
    model = bs.MultinomialNB(max_words=500)
    texts = [f"sign{n % 2} once{n} more{n}" for n in range(20_000)]
    fit(model, texts, [n % 2 for n in range(20_000)])
    assert len(model.counts()) <= 500
    assert model.evicted_words == 40_002 - len(model.counts())
    assert model.counts()["sign1"] == {1: 10_000}


def test_keywords_are_the_most_informative_words():
    texts = [f"the a of rare{n} sign{n % 3}" for n in range(300)]
    model = fit(bs.MultinomialNB(keywords=3), texts, [n % 3 for n in range(300)])
    assert set(model.counts()) == {"sign0", "sign1", "sign2"}
    assert model.top_words(1) == {0: ["sign0"], 1: ["sign1"], 2: ["sign2"]}


def test_an_explanation_adds_up_to_the_log_odds():
    model = fit(bs.MultinomialNB(), *CHINA)
    effects, chances = model.explain_one(QUERY), model.predict_proba_one(QUERY)
    assert effects["tokyo"] == pytest.approx(math.log((1 / 14) / (2 / 9)))
    assert sum(effects.values()) + math.log(3) == pytest.approx(
        math.log(chances["yes"] / chances["no"])
    )


@pytest.mark.parametrize("kind", [bs.MultinomialNB, bs.BernoulliNB])
def test_a_retired_class_was_never_there(kind):
    texts, labels = streams.documents(200)
    model = fit(kind(), texts, labels)
    model.retire_class("c1")
    others = fit(kind(), *zip(*[(x, y) for x, y in zip(texts, labels) if y != "c1"]))
    assert model.predict_proba_one(texts[0]) == pytest.approx(others.predict_proba_one(texts[0]))


@pytest.mark.parametrize(
    "settings",
    [{"alpha": -1}, {"half_life": -5}, {"class_prior": "flat"}, {"stop_words": "english"}],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        bs.MultinomialNB(**settings)


@pytest.mark.parametrize("classes", [2, 30, 100])
def test_a_text_of_many_repeats_equals_its_counts(classes):
    texts, labels = streams.documents(300, classes, vocabulary=40, length=200)
    counted = [Counter(text.split()) for text in texts]
    as_texts, as_counts = bs.MultinomialNB(), bs.MultinomialNB()
    np.testing.assert_allclose(
        as_texts.predict_learn_many(texts, labels),
        as_counts.predict_learn_many(counted, labels),
        atol=1e-9,
    )
    assert as_texts.counts() == as_counts.counts()


def test_new_pairs_are_not_unseen_words():
    model = fit(bs.MultinomialNB(pairs=True), ["red fox"], ["a"])
    assert model.step_many(["fox red", "red hen"], [None] * 2, [0] * 2).unseen.tolist() == [0, 0.5]


def test_frequent_words_well_under_the_cap_are_all_kept():
    model = fit(bs.MultinomialNB(max_words=1000), [""] * 60, range(60))
    fit(model, [" ".join(f"w{n}" for n in range(400))] * 7, [0] * 7)
    assert len(model.counts()) == 400


def test_a_data_frame_is_read_by_row():
    rows, labels = [{"a": "x", "b": 1.0}, {"a": "y", "b": 3.0}], ["p", "q"]
    framed = fit(bs.MixedNB(), pd.DataFrame(rows, index=[7, 9]), pd.Series(labels))
    assert framed.to_bytes() == fit(bs.MixedNB(), rows, labels).to_bytes()


def test_a_record_that_changes_between_calls_is_read_again():
    model, record = bs.MixedNB(), {"size": 1}
    model.learn_one(record, "a")
    for value in True, 3:
        model.predict_proba_one(record)
        record["size"] = value
        model.learn_one(record, "a")
    assert (model.counts("size"), model.gaussians("size")) == ({"true": {"a": 1}}, {"a": (2, 1)})
