"""An image's group: from the words of its captions or its agent, or from a table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rba.auditing.mentions import read_group_words
from rba.core.names import key, quoted
from rba.core.word_lists import GENDER_WORDS, WordMatcher
from rba.inputs.reader import read_table


class Words:
    """The words, phrases or synset ids that name each group. They match whole, and in any case."""

    def __init__(self, lists: Mapping[str, Sequence[str]]) -> None:
        self.groups = tuple(lists)
        self._matcher = WordMatcher(lists)
        self._spaced = {group: [f" {key(word)} " for word in words] for group, words in lists.items()}

    def in_captions(self, captions: Iterable[str]) -> set[str]:
        return {group for caption in captions for group in self._matcher.find(caption)}

    def in_glosses(self, glosses: Iterable[str]) -> set[str]:
        """In a gloss only spaces part words, as in the paper: a "man-eater" is a shark."""
        text = "\n".join(f" {key(gloss)} " for gloss in glosses)
        return {group for group, words in self._spaced.items() if any(word in text for word in words)}


def only(groups: set[str]) -> str | None:
    """The one group that is named. Naming several, or none, gives no group."""
    return next(iter(groups)) if len(groups) == 1 else None


def read_words(source: str) -> dict[str, list[str]]:
    """A built-in list by name, or a table `group,word`."""
    return GENDER_WORDS.get(source) or read_group_words(source)


@dataclass(frozen=True)
class GroupTable:
    groups: tuple[str, ...]
    by_id: Mapping[str, str | None]
    notes: tuple[str, ...]
    source: str


def read_groups(path: Path, known: Sequence[str] = ()) -> GroupTable:
    """A table `id,group`. The `known` groups lend their spelling."""
    table = read_table(path, expect=["id", "group"])
    ids, groups = table.names("id", fold=False), table.names("group", known)
    table.refuse(ids.codes < 0, "id", "is empty: fill it in, or remove the row")
    by_id: dict[str, str | None] = {}
    for row, (code, group) in enumerate(zip(ids.codes.tolist(), groups.codes.tolist(), strict=True)):
        name = groups.values[group] if group >= 0 else None
        if by_id.setdefault(ids.values[code], name) != name:
            raise table.error(row, "id", f"is also listed as {quoted(by_id[ids.values[code]])}: keep one row")
    return GroupTable(groups.values, by_id, tuple(table.notes), str(path))
