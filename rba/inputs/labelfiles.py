"""Small files about labels: which to check, and their decision thresholds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path

import numpy as np

from rba.core import limits
from rba.core.errors import InputError
from rba.core.names import file_name, listing, lookup, quoted, spell
from rba.files.jsonfile import read_json
from rba.files.packing import first_bytes, format_of, text_blocks
from rba.inputs.reader import is_path, read_table
from rba.inputs.table import column_key


def read_label_list(path: Path | str, known: Sequence[str] = ()) -> tuple[str, ...]:
    """A label a line, a JSON list, a table with a `label` column, or `a,b` in place of a file.

    `known` labels lend their spelling.
    """
    path = Path(path)
    given: Sequence[object]
    if "," in str(path) and not path.exists():
        given = str(path).split(",")
    elif path.suffix.lower() == ".json":
        given = read_json(path)
        if not isinstance(given, list) or any(isinstance(name, list | dict) for name in given):
            raise InputError(f'{path}: is not a list of labels: write it as ["cooking", "driving"]')
    elif format_of(path) in ("parquet", "arrow", "zip", "workbook") or first_bytes(path).startswith(b"{"):
        given = read_table(path).names("label").values
    else:
        given = lines = _lines(path)
        if lines and lookup(lines[:1], known)[0] < 0:
            fields = column_key(lines[0].replace(";", ",").replace("\t", ",")).split(",")
            if "label" in [field.strip('_"') for field in fields]:
                given = read_table(path, expect=["label"]).names("label").values
    names = [name for name in map(spell, given) if name]
    if not names:
        raise InputError(f"{path}: is empty, so no label can be checked: write a label on each line")
    places = lookup(names, known).tolist()
    return tuple(dict.fromkeys(known[i] if i >= 0 else name for name, i in zip(names, places, strict=True)))


def read_thresholds(given: object, labels: Sequence[str], notes: list[str]) -> dict[str, float]:
    """A probability by label. `given` is one for all, a mapping, or a file: JSON or `label,threshold`."""
    if given is None:
        return {}
    source = "--decision-threshold"
    if is_path(given):
        source, given = file_name(str(given)), _threshold_file(Path(str(given)))
    if not isinstance(given, Mapping):
        return dict.fromkeys(labels, _probability(given, source))
    thresholds = {}
    for (name, value), i in zip(given.items(), lookup(given, labels).tolist(), strict=True):
        if i < 0 or labels[i] in thresholds:
            cause = f"is not among the scored labels ({listing(labels)})" if i < 0 else "has two thresholds"
            raise InputError(f"{source}: the label {quoted(name)} {cause}: correct or remove it")
        thresholds[labels[i]] = _probability(value, f"{source}, label {quoted(name)}")
    if thresholds and (rest := [label for label in labels if label not in thresholds]):
        notes.append(f"{source}: has no threshold for {listing(rest, 4)}, so 0.5 holds there")
    return thresholds


def _threshold_file(path: Path) -> object:
    if path.suffix.lower() == ".json":
        return read_json(path)
    table = read_table(path, expect=["threshold"])
    names, values = table.names("label", fold=False), table.numbers("threshold")
    first = np.unique(names.codes, return_index=True)[1]
    bad = (names.codes < 0) | ~np.isin(np.arange(len(table)), first)
    table.refuse(bad, "label", "is empty or a duplicate: give each label one threshold")
    return {names.values[code]: value for code, value in zip(names.codes, values.tolist(), strict=True)}


def _probability(value: object, source: str) -> float:
    if not isinstance(value, Real) or not (value < 1 and not value <= 0):
        raise InputError(
            f"{source}: {quoted(value)} cannot be a threshold: give a probability above 0 and below 1, also "
            f"for logits; for a cutoff in points, such as a credit score's, add --score-kind points"
        )
    return float(value)


def _lines(path: Path) -> list[str]:
    lines: list[str] = []
    try:
        for block in text_blocks(path, []):
            lines += [line.decode() for line in block.splitlines() if line.strip()]
            limits.check_cells(len(lines), 1, str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}): check the path") from None
    return lines
