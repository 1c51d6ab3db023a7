"""When two spellings are one name: `1`, `"1"` and `1.0`, or `Woman` and `woman `; but not `007` and `7`."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from rba.core.arrays import Ints

WHOLE_WITH_POINT = r"^(-?(?:0|[1-9][0-9]*))\.0+$"
_WHOLE_WITH_POINT = re.compile(WHOLE_WITH_POINT)
_WHOLE = re.compile(r"-?[0-9]{1,18}")
_PADDING = "\0\ufeff\u200b"
_JOINER = " & "


@dataclass(frozen=True, eq=False)
class Names:
    """A column of names: `values[codes[i]]`, with code -1 for an empty cell."""

    values: tuple[str, ...]
    codes: Ints


def spell(value: object) -> str:
    """A value as a name. What is missing gives the empty string."""
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        if value != value:
            return ""
        return str(int(value)) if float(value).is_integer() else str(value)
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())
    text = text.strip().strip(_PADDING).strip()
    return _WHOLE_WITH_POINT.sub(r"\1", text) if text.endswith("0") else text


def key(text: str, *, fold: bool = True) -> str:
    """Names with equal keys are the same. `fold` ignores case and the width of letters."""
    text = " ".join(spell(text).split())
    return unicodedata.normalize("NFKC", text).casefold() if fold else text


def column_key(name: object) -> str:
    """Columns with equal keys are the same: in any case, and with spaces for underscores."""
    return key(spell(name)).replace(" ", "_")


def lookup(names: Iterable[object], known: Sequence[str], *, fold: bool = True) -> Ints:
    """Where each name stands in `known`, or -1. The same spelling beats the same key."""
    exact = {name: i for i, name in enumerate(known)}
    spelled = [spell(name) for name in names]
    if all(name in exact for name in spelled):
        return np.array([exact[name] for name in spelled], dtype=np.int32)
    keyed: dict[str, int] = {}
    for i, name in enumerate(known):
        # A key that fits two known names, such as `a` and `A`, fits neither.
        folded = key(name, fold=fold)
        keyed[folded] = -1 if folded in keyed else i
    found = [exact[name] if name in exact else keyed.get(key(name, fold=fold), -1) for name in spelled]
    return np.array(found, dtype=np.int32)


def respelled(names: Sequence[object], known: Sequence[str], *, fold: bool = True) -> tuple[str, ...]:
    """The names, in the spelling of the `known` ones where they are among those."""
    places = lookup(names, known, fold=fold).tolist()
    return tuple(known[i] if i >= 0 else spell(name) for name, i in zip(names, places, strict=True))


def unify(
    raw: Sequence[object], codes: Ints, known: Sequence[str] = (), *, fold: bool = True
) -> tuple[Names, list[tuple[str, str]]]:
    """Merge the spellings `raw[codes]`, and list each (spelling, name) that differ in more than number form.

    The known names come first and keep their spelling. The others follow sorted, each in its commonest
    spelling. Values that no row uses are dropped.
    """
    uses = np.bincount(codes + 1, minlength=len(raw) + 1)[1:]
    used = [i for i in np.argsort(-uses, kind="stable").tolist() if uses[i]]
    spelled = {i: name for i in used if (name := spell(raw[i]))}
    target = dict(zip(spelled, lookup(spelled.values(), known, fold=fold).tolist(), strict=True))
    keys = {i: key(name, fold=fold) for i, name in spelled.items() if target[i] < 0}
    fresh: dict[str, str] = {}
    for i, folded in keys.items():
        fresh.setdefault(folded, spelled[i])
    values = (*known, *sorted(fresh.values(), key=order))
    place = {name: i for i, name in enumerate(values)}
    target.update({i: place[fresh[folded]] for i, folded in keys.items()})

    # The extra entry is where code -1 lands.
    mapping = np.full(len(raw) + 1, -1, dtype=np.int32)
    mapping[list(target)] = list(target.values())
    merged = [(str(raw[i]), values[t]) for i, t in target.items() if spelled[i] != values[t]]
    plain = {raw[i] for i in target if isinstance(raw[i], str)}
    padded = [i for i in target if isinstance(raw[i], str) and str(raw[i]).strip() == spelled[i] != raw[i]]
    merged += [(str(raw[i]), spelled[i]) for i in padded if spelled[i] in plain or spelled[i] in known]
    return Names(values, mapping[codes]), list(dict.fromkeys(merged))


def order(name: str) -> tuple[int, int, str]:
    """Sorts whole numbers by value, before text."""
    return (0, int(name), name) if _WHOLE.fullmatch(name) else (1, 0, name)


def intersect(values: Iterable[str]) -> str:
    """The name of the group with these values in several columns. Distinct values give distinct names."""
    return _JOINER.join(value.replace("\\", "\\\\").replace("&", "\\&") for value in values).strip()


def split_intersection(name: str) -> tuple[str, ...]:
    """The values that `intersect` joined, any of which may be empty."""
    values = re.findall(r"((?:\\.|[^&])*)&", f"{name} &", re.DOTALL)
    return tuple(re.sub(r"\\(.)", r"\1", value.strip()) for value in values)


def of_known_values(group: str, groups: Sequence[str]) -> bool:
    """Whether this is an intersection of values that each occur in `groups`, in the same column."""
    values, known = split_intersection(group), [split_intersection(name) for name in groups]
    return all(len(values) == len(other) > 1 for other in known) and all(
        not value or lookup([value], sorted(set(column)))[0] >= 0
        for value, column in zip(values, zip(*known, strict=True), strict=True)
    )


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names for a message of one line."""
    given = list(names)
    rest = f" and {len(given) - most:,} more" if len(given) > most else ""
    return ", ".join(map(quoted, given[:most])) + rest if given else "none"


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def merge_note(source: str, merged: Sequence[tuple[str, str]]) -> str:
    shown = ", ".join(f"{quoted(spelling)} as {quoted(name)}" for spelling, name in merged[:4])
    rest = f" and {len(merged) - 4:,} more" if len(merged) > 4 else ""
    return f"{source}: read {shown}{rest}, as names that differ only in case or spaces are the same"


def file_name(path: str | os.PathLike[str]) -> str:
    """A path as our outputs may hold it. One that leads out of the working folder would name its user."""
    given = PurePath(path)
    return given.name if given.anchor or ".." in given.parts or str(given)[:1] == "~" else given.as_posix()
