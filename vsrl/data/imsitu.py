"""imSitu's annotation files, and its nouns' glosses."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from rba.core.errors import InputError
from rba.core.names import quoted, spell
from rba.files.jsonfile import read_json
from vsrl.data.groups import Words, only
from vsrl.data.items import Frame, Item, Split, expect, field, name_field
from vsrl.data.spaces import AGENT_ROLES

SPACE_FILE = "imsitu_space.json"
MOST_FRAMES = 16


def read_frames(path: Path) -> Split:
    """A file of `{image: {"verb": ..., "frames": [{role: noun}, ...]}}`."""
    items = []
    for image, entry in expect(read_json(path), dict, str(path)).items():
        where = f"{path}, image {quoted(image)}"
        verb = name_field(entry, "verb", where)
        frames = expect(field(entry, "frames", where), list, f'{where}, "frames"')
        if not spell(image) or not 1 <= len(frames) <= MOST_FRAMES:
            raise InputError(f"{where}: has {len(frames)} frames: give a file name and 1 to {MOST_FRAMES}")
        items.append(Item(spell(image), image, (verb,), frames=tuple(_frame(f, where) for f in frames)))
    return Split(str(path), items, tuple(sorted({item.labels[0] for item in items}))).checked()


def _frame(frame: object, where: str) -> Frame:
    return {
        role.strip().lower(): ""
        if noun is None
        else expect(noun, str, f"{where}, role {quoted(role)}").strip()
        for role, noun in expect(frame, dict, f"{where}, a frame").items()
    }


def slots_of(split: Split) -> dict[str, dict[str, list[str]]]:
    """The nouns seen in each role of each verb. A frame that lacks one of these roles leaves it empty."""
    frames: dict[str, list[Frame]] = {}
    for item in split.items:
        frames.setdefault(item.labels[0], []).extend(item.frames)
    return {
        verb: {
            role: sorted({frame.get(role, "") for frame in frames[verb]})
            for role in sorted({role for frame in frames[verb] for role in frame})
        }
        for verb in sorted(frames)
    }


def read_glosses(path: Path) -> dict[str, list[str]]:
    """The words for each noun of imsitu_space.json."""
    glosses = {}
    for noun, entry in expect(field(read_json(path), "nouns", str(path)), dict, f'{path}, "nouns"').items():
        where = f"{path}, noun {quoted(noun)}"
        glosses[noun] = [
            expect(word, str, where) for word in expect(field(entry, "gloss", where), list, where)
        ]
    return glosses


def gloss_file(named: Path | None, beside: Path) -> Path | None:
    """The file that was named, or else the imsitu_space.json beside another."""
    return named or (beside.with_name(SPACE_FILE) if beside.with_name(SPACE_FILE).is_file() else None)


def noun_words(nouns: Iterable[str], path: Path | None) -> dict[str, str]:
    """The first gloss of each of these nouns that has one."""
    glosses = read_glosses(path) if path else {}
    return {noun: glosses[noun][0] for noun in nouns if glosses.get(noun)}


def noun_groups(nouns: Iterable[str], glosses: Mapping[str, list[str]], words: Words) -> dict[str, str]:
    """The group of each noun that has one: by its own id if that is listed, else by its glosses."""
    found = {
        noun: only(words.in_glosses([noun]) or words.in_glosses(glosses.get(noun, [])))
        for noun in sorted({*nouns, *glosses})
    }
    return {noun: group for noun, group in found.items() if group is not None}


def with_agent_groups(split: Split, groups: Mapping[str, str]) -> Split:
    """Give each image its agents' group, unless the annotators name several."""
    items = []
    for item in split.items:
        agents = {frame.get(role, "") for frame in item.frames for role in AGENT_ROLES}
        items.append(replace(item, group=only({groups[noun] for noun in agents if noun in groups})))
    return replace(split, items=items)
