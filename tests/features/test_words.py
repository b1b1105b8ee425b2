import re
import unicodedata
from collections import Counter
from itertools import accumulate, pairwise

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from bayes_stream import tokenize
from bayes_stream.features.words import SPARE, all_folded, folded


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Hello, WORLD_2! a", ["hello", "world_2", "a"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("Привет, МИР", ["привет", "мир"]),
        ("東京タワー", ["東", "東京", "京", "京タ", "タ", "タワ", "ワ", "ワー", "ー"]),
        ("ที่นี่ดี", ["ที่", "ที่นี่", "นี่", "นี่ดี", "ดี"]),
        ("iPhone15を買う", ["iphone15", "を", "を買", "買", "買う", "う"]),
        ("Straße STRASSE", ["strasse"]),
        ("ΟΔΟΣ οδος", ["οδοσ"]),
        ("Caf\u00e9 Cafe\u0301 CAFÉ", ["café"]),
        ("ＡＢＣ ﬁne", ["abc", "fine"]),
        ("soft\u00adware\u00a0here\u200bnow", ["software", "here", "now"]),
        ("it’s it's", ["it", "s"]),
        ("good👍\ufe0fbad", ["good", "👍", "bad"]),
        ("\u1112\u1161\u11ab 한", ["한"]),
        ("lone\ud800surrogate", ["lone", "surrogate"]),
        ("", []),
        (" … — ", []),
    ],
)
def test_words_of_each_script(text, words):
    assert list(tokenize(text)) == words


def test_pairs_ignore_what_lies_between_words():
    assert tokenize("Not,  good", pairs=True) == {"not": 1, "good": 1, "not good": 1}


@given(st.text(st.characters(max_codepoint=127), max_size=300))
def test_ascii_agrees_with_a_regular_expression(text):
    assert tokenize(text) == Counter(re.findall(r"\w+", text.lower()))


@given(st.text(max_size=20), st.text(max_size=20))
def test_a_space_separates_any_two_texts(left, right):
    expected = Counter(tokenize(left)) + Counter(tokenize(right))
    assert tokenize(f"{left} {right}") == expected


@given(st.text(st.sampled_from("aÅé\u0301\u0323ßİǅ①½東カﾞ゙ाि़ำ…’™¨ \u1100\u1161ᾼ"), max_size=12))
def test_equivalent_spellings_give_the_same_words(text):
    for form in "NFC", "NFD", "NFKC", "NFKD":
        assert tokenize(unicodedata.normalize(form, text)) == tokenize(text)


@given(
    st.lists(
        st.text(st.sampled_from("aA é’—…ßÉ\u0301\u00a0東\ud800") | st.characters()), max_size=5
    )
)
def test_folding_many_texts_equals_folding_each(texts):
    data, ends = all_folded(texts)
    assert (data, ends.tolist()) == (
        b"".join(each := [*map(folded, texts)]) + SPARE,
        [*accumulate(map(len, each))],
    )


@given(st.lists(st.sampled_from(["a", "Bc", "é", "ж" * 9, "x" * 63, " ", ", ", "’", " " * 64])))
def test_words_and_pairs_may_lie_across_blocks(pieces):
    words = re.findall(r"\w+", (text := "".join(pieces)).lower())
    spelt = words + [f"{first} {second}" for first, second in pairwise(words)]
    assume(all(len(each.encode()) <= 128 for each in spelt))
    assert tokenize(text, pairs=True) == Counter(spelt)


def test_similar_spellings_do_not_share_a_hash():
    words = [
        f"{'x' * start}{n}{'x' * end}" for n in range(999) for start in range(20) for end in (0, 9)
    ]
    assert len(tokenize(" ".join(words))) == len(words)


def test_a_very_long_word_is_cut():
    assert tokenize("x" * 10_000) == {"x" * 128: 1}
