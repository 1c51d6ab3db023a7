"""Find names in text by their words and phrases: whole, and in any case."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache

_PAIRS = """
    he/she him/her his/hers himself/herself man/woman men/women boy/girl boys/girls male/female males/females
    gentleman/lady gentlemen/ladies guy/gal mr/mrs mister/ms sir/madam father/mother fathers/mothers dad/mom
    dads/moms daddy/mum son/daughter sons/daughters brother/sister brothers/sisters husband/wife
    husbands/wives boyfriend/girlfriend uncle/aunt nephew/niece grandfather/grandmother grandpa/grandma
    grandson/granddaughter businessman/businesswoman policeman/policewoman
"""
_MALE, _FEMALE = zip(*(pair.split("/") for pair in _PAIRS.split()), strict=True)

GENDER_WORDS: dict[str, dict[str, list[str]]] = {
    "english": {"man": list(_MALE), "woman": list(_FEMALE)},
    "paper": {"man": ["man"], "woman": ["woman"]},
    "extended": {
        "man": ["man", "men", "boy", "male", "gentleman"],
        "woman": ["woman", "women", "girl", "female", "lady"],
    },
}
"""The built-in lists of group words. `paper` is that of Zhao et al. (2017)."""

_ASCII_TOKEN = re.compile(r"[^\W_]+|[^\w\s-]", re.ASCII)
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, kana and Han, which are written without spaces: each letter stands alone."""
_TYPOGRAPHY = str.maketrans("\u2019\u2010_\u0131", "'--i", "\u00ad\u200b\ufeff")

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TITLES = frozenset(("mr", "mrs", "ms"))
_TITLE = re.compile(
    r"(?P<number>\d\s?)?(?<![^\W\d_])(?P<title>(?i:mrs?|ms))\b(?=(?P<stop>\.?)\s*(?P<next>[^\W\d_]*))"
)
_NO_NAME = re.compile(
    r"(?i)scan(s|ner)?|imag(es?|ing)|angiogra\w+|spectroscopy|word|excel|office|teams|windows|dos"
)
_EITHER = re.compile(r"(?i)(?<!\w)\(?(s|wo|fe)[/)](he|m[ae]n|males?)\b|\b(s|wo|fe)\((he|m[ae]n|males?)\)")
"""`s/he`, `(s)he` and `wo(man)`, which name both."""


class WordMatcher:
    """`lists` gives each name its words and phrases.

    Where phrases overlap, the one that starts first wins, and then the longest. Where the names are
    groups of `people`, Mr, Mrs and Ms count only as titles, and `s/he` names both.

    >>> sorted(WordMatcher({"pet": ["dog"], "food": ["hot dog"], "man": ["man"]}).find("A Man's hot-dog"))
    ['food', 'man']
    """

    def __init__(self, lists: Mapping[str, Iterable[str]], *, people: bool = True) -> None:
        lists = {name: list(words) for name, words in lists.items()}
        self.names, self._people = tuple(lists), people
        # Whoever lists MS in capitals does not mean the title.
        listed = {word.lower() for words in lists.values() for word in words if not word.isupper()}
        self._titles = _TITLES & listed
        self._owners: dict[tuple[str, ...], set[str]] = {}
        for name, words in lists.items():
            for phrase in filter(None, map(tokens, words)):
                self._owners.setdefault(phrase, set()).add(name)
        self._lengths: dict[str, list[int]] = {}
        for first, length in sorted({(phrase[0], len(phrase)) for phrase in self._owners}, reverse=True):
            self._lengths.setdefault(first, []).append(length)

    def find(self, text: str, words: tuple[str, ...] | None = None) -> set[str]:
        """The names that the text mentions. `words` are its `tokens`, if those are at hand."""
        words = tokens(text) if words is None else words
        if self._people and ("/" in text or ")" in text or not self._titles.isdisjoint(words)):
            text = _EITHER.sub(
                lambda both: "{0}{1}/{1}".format(*filter(None, both.groups())), _COLOUR.sub("", text)
            )
            words = tokens(_TITLE.sub(self._if_title, unicodedata.normalize("NFKC", text)))
        return self._among(words)

    def _if_title(self, found: re.Match[str]) -> str:
        """The match, or a mark in its place where it is an abbreviation: `MS`, `20 ms`, `MR scan`."""
        title, stop, name = found["title"], found["stop"], found["next"]
        if title.lower() not in self._titles:
            return found[0]
        if title.istitle():
            fits = not found["number"] or name[:1].isupper()
        elif title.isupper():
            fits = name.isupper() and len(name) > 1 and (title != "MS" or bool(stop and not found["number"]))
            fits = fits or (title == "MRS" and name.istitle())
        else:
            fits = bool(name) and (title != "ms" or bool(stop and name.islower() and not found["number"]))
        return found[0] if fits and not _NO_NAME.fullmatch(name) else " ? "

    def _among(self, words: tuple[str, ...]) -> set[str]:
        found: set[str] = set()
        end, lengths = 0, self._lengths
        for start in [i for i, word in enumerate(words) if word in lengths]:
            if start >= end:
                for length in lengths[words[start]]:
                    if owners := self._owners.get(phrase := words[start : start + length]):
                        found |= owners
                        end = start + len(phrase)
                        break
        return found


def tokens(text: str) -> tuple[str, ...]:
    """The words and punctuation marks of a text, without their case. - and _ count as spaces.

    Turkish has a dotted and a dotless i in each case. All four are one letter here.
    """
    text = _COLOUR.sub("", text) if "\x1b" in text else text
    if text.isascii():
        return tuple(_ASCII_TOKEN.findall(text.lower()))
    return tuple(
        _any_token().findall(
            unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i").translate(_TYPOGRAPHY)
        )
    )


@cache
def _any_token() -> re.Pattern[str]:
    # `\w` leaves out the marks with which Hindi and others write their vowels.
    marks = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
    letter = rf"[^\W{_UNSPACED}]"
    return re.compile(rf"{letter}+(?:[{marks}]+{letter}*)*|[^\s-]")
