import pytest

from rba.core.word_lists import GENDER_WORDS, WordMatcher

THINGS = {"dog": ["dog"], "hot dog": ["hot dog"], "food": ["Hot  Dog", "crème brûlée"], "code": ["c++"]}


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("A Man's hat", {"man"}),
        ("a man\u2019s hat", {"man"}),
        ("woman, human, snowman", {"woman"}),
        ("the theme of the shed", set()),
        ("HE thanked\nher.", {"man", "woman"}),
        ("wo\u00adman", {"woman"}),
        ("\uff4d\uff41\uff4e", {"man"}),
        ("mañana", set()),
        ("so _she_ said", {"woman"}),
        ("so _she_ said, naïvely", {"woman"}),
        ("\x1b[31mMr Li\x1b[0m", {"man"}),
        ("", set()),
    ],
)
def test_words_match_whole_and_in_any_case(text, found):
    assert WordMatcher(GENDER_WORDS["english"]).find(text) == found


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("a hot dog", {"hot dog", "food"}),
        ("a hot-dog for the dog", {"hot dog", "food", "dog"}),
        ("a hot_dog", {"hot dog", "food"}),
        ("it is hot, dog", {"dog"}),
        ("so hot", set()),
        ("CRE\u0300ME BRÛLÉE", {"food"}),
        ("C++ and c", {"code"}),
        ("c+", set()),
    ],
)
def test_the_longest_phrase_wins(text, found):
    assert WordMatcher(THINGS).find(text) == found


@pytest.mark.parametrize(
    ("found", "texts"),
    [
        ({"woman"}, ["Ms Jones", "Ms. Jones", "ms. jones", "MS. JONES", "MRS Smith", "In 2020 Ms Li left"]),
        ({"man"}, ["Mr. Smith", "mr smith", "MR SMITH", "He has MS. The end", "his MR scan took 20 ms"]),
        ({"man", "woman"}, ["s/he", "(S)he left", "a wo(man)", "Mr and Mrs Smith", "Mr./Ms. Li"]),
        (
            set(),
            ["MS", "20 ms", "20ms", "it took 5 ms. then", "an MR scan", "MR SCAN", "MS Word", "Ms Excel"],
        ),
    ],
)
def test_a_title_counts_only_as_a_title(found, texts):
    matcher = WordMatcher(GENDER_WORDS["english"])
    assert {text: matcher.find(text) for text in texts} == dict.fromkeys(texts, found)


def test_an_abbreviation_is_found_where_it_is_listed_as_one():
    assert WordMatcher({"ill": ["MS"]}).find("she has MS") == {"ill"}
    assert WordMatcher({"time": ["ms"]}, people=False).find("20 ms") == {"time"}


def test_turkish_capitals_are_their_small_letters():
    matcher = WordMatcher({"worker": ["işçi"], "woman": ["kad\u0131n"]})
    assert matcher.find("İşçi KADIN") == matcher.find("İŞÇİ Kad\u0131n") == {"worker", "woman"}


def test_other_scripts():
    matcher = WordMatcher({"man": ["男人", "नर"], "woman": ["女人", "नारी"]})
    assert matcher.find("一个女人在做饭") == matcher.find("एक नारी है") == {"woman"}
    assert matcher.find("नरा") == set()
