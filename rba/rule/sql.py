"""A rule as one SQL query, which gives each row the label that `Rule.apply` gives it.

The query goes through the same steps, a named subquery for each: read the row, look up its group, turn the
scores into log-scores and probabilities, add the offsets and the noise, and take the best label. The offsets
come from `Terms.charges` for every group that the rule accepts, so no logic of the rule is repeated here.
"""

from __future__ import annotations

import itertools
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rba.core.arrays import Floats
from rba.core.errors import InputError
from rba.core.names import WHOLE_WITH_POINT, intersect, key, listing, quoted, split_intersection
from rba.inputs import kinds
from rba.inputs.groups import band_names
from rba.rule.terms import Terms
from rba.structures.draws import BASE, MODULUS, ROUNDS, salt
from rba.structures.validation import LARGEST_SCORE

MOST_LABELS = 300
"""A step has up to five columns for each label, and PostgreSQL allows 1,664."""
MOST_INTERSECTIONS = 50_000

FORBIDDEN = -1e300
"""Stands for a log-score of minus infinity, on which the engines disagree."""
FAINTEST = -600.0
"""The least exponent. PostgreSQL raises an error where `exp` underflows."""

_BLANKS = (9, 10, 13, 160)


@dataclass(frozen=True)
class Dialect:
    """What the engines spell differently. `number` and `whole` are templates around a value.

    Attributes:
        number: The value as a float, or null if it is not a number.
        whole: A text without the `.0` of a whole number.
        composed: A text in Unicode's composed form, where the engine can.
    """

    double: str
    character: str
    code_point: str
    greatest: str
    number: str
    whole: str
    composed: str = "{0}"
    escapes: bool = False

    def text(self, value: str) -> str:
        """A literal. In PostgreSQL it does not depend on `standard_conforming_strings`."""
        literal = "'" + _storable(value).replace("'", "''") + "'"
        return "E" + literal.replace("\\", "\\\\") if self.escapes and "\\" in value else literal

    def real(self, value: float) -> str:
        return f"CAST('{float(value)!r}' AS {self.double})"

    def largest(self, values: Sequence[str]) -> str:
        if len(values) > 100:
            return self.largest([self.largest(values[:100]), *values[100:]])
        return f"{self.greatest}({', '.join(values)})" if len(values) > 1 else values[0]


DIALECTS = {
    "sqlite": Dialect(
        double="REAL",
        character="char",
        code_point="unicode",
        greatest="max",
        # A cast alone would read any text as 0.
        number="CASE WHEN CAST({0} AS REAL) = {0} THEN CAST({0} AS REAL) END",
        whole="CASE WHEN rtrim({0}, '0') = CAST({0} AS INTEGER) || '.' AND {0} LIKE '%0' "
        "THEN CAST(CAST({0} AS INTEGER) AS TEXT) ELSE {0} END",
    ),
    "postgres": Dialect(
        double="DOUBLE PRECISION",
        character="chr",
        code_point="ascii",
        greatest="greatest",
        number="CASE WHEN CAST({0} AS TEXT) ~* "
        "'^ *[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?|inf(inity)?) *$' "
        "THEN CAST({0} AS DOUBLE PRECISION) END",
        whole="regexp_replace({0}, {pattern}, {first})",
        composed="normalize({0})",
        escapes=True,
    ),
    "duckdb": Dialect(
        double="DOUBLE",
        character="chr",
        code_point="unicode",
        greatest="greatest",
        number="nullif(TRY_CAST({0} AS DOUBLE), CAST('nan' AS DOUBLE))",
        whole="regexp_replace({0}, {pattern}, {first})",
        composed="nfc_normalize({0})",
    ),
}


def rule_sql(
    rule: Terms,
    table: str,
    dialect: str,
    *,
    id: str | None = None,
    group: Sequence[str] = (),
    within: Sequence[str] = (),
    score_column: Sequence[str] = (),
) -> str:
    """See `Rule.to_sql`."""
    if dialect not in DIALECTS:
        raise InputError(f"the dialect is one of {', '.join(DIALECTS)}, not {quoted(dialect)}")
    _require_exportable(rule)
    query = _Query(rule, DIALECTS[dialect], table)
    columns = [
        *_renamed(group, query.group_columns, "--group"),
        *_renamed(within, rule.within, "--within"),
    ]
    scores = _score_columns(rule, score_column)
    query.read(id or rule.id_column or "id", columns, scores)
    query.look_up()
    query.score(len(scores))
    return query.decided()


def _require_exportable(rule: Terms) -> None:
    rule.require_decisions("rba export")
    refusals = {
        "gives each item a set of labels": rule.multi_label,
        "is blind, and decides by the probability of each group": rule.blind,
        "predicts each item's group": not rule.group_known,
        f"has more than {MOST_LABELS} labels": len(rule.labels) > MOST_LABELS,
    }
    if found := next((what for what, holds in refusals.items() if holds), None):
        raise InputError(
            f"this rule {found}, which the SQL export does not support: use rba apply or rba serve"
        )
    if rule.temperature and rule.draws != "polynomial":
        raise InputError(
            "this rule splits ties by the SplitMix64 hash of earlier releases, which SQL cannot compute: run "
            "rba calibrate again, and export the new rule"
        )


def _renamed(given: Sequence[str], own: Sequence[str], option: str) -> Sequence[str]:
    if given and len(given) != len(own):
        raise InputError(f"{option} must name a column for each of the rule's own ({listing(own)}), in order")
    return given or own


def _score_columns(rule: Terms, given: Sequence[str]) -> Sequence[str]:
    """A column for each label. For a yes or no it is that of the yes, or the pair (no, yes)."""
    named = [(rule.score_prefix or "") + label for label in rule.labels]
    given = given or rule.columns_read
    if rule.positive is None:
        return _renamed(given, named, "--score-column")
    if len(given) > (2 if rule.points is None else 1):
        raise InputError("--score-column names the column of the yes, or those of the no and the yes in turn")
    if not given and not rule.score_column and rule.score_kind == kinds.LOGIT:
        raise InputError(
            f"this rule does not record whether it read one logit or two: pass --score-column "
            f"{quoted(named[1])} for one, or repeat it with {quoted(named[0])} first for two"
        )
    return given or [rule.score_column or named[1]]


def _storable(text: str) -> str:
    if "\0" in text:
        raise InputError(f"the name {quoted(text)} holds a NUL character, which SQL cannot: rename it")
    return text


def _identifier(name: str) -> str:
    if not name:
        raise InputError("the name of a table or column is empty: give one")
    return '"' + _storable(name).replace('"', '""') + '"'


class _Query:
    """The steps so far. Each item's step has its `id`, and `ok` while `Rule.apply` would accept the row."""

    def __init__(self, rule: Terms, dialect: Dialect, table: str) -> None:
        self.rule, self.sql, self.table = rule, dialect, table
        self._labels, self._steps, self._last = range(len(rule.labels)), list[str](), ""
        # A step must not hide the user's table.
        self._prefix = "step_" if table.casefold().startswith("rba_") else "rba_"
        attributes = rule.reference.attributes if rule.reference else {}
        self.group_columns = (
            rule.group_columns or tuple(attributes)[: len(attributes) - len(rule.within)] or ("group",)
        )
        crossed = len(self.group_columns) + len(rule.within) > 1
        self._cells = [split_intersection(name) if crossed else (name,) for name in rule.groups]
        self._values = [sorted(set(column) - {""}) for column in zip(*self._cells, strict=True)]
        self._bands = rule.bands if rule.edges else ((),) * len(self._values)

    def read(self, id: str, groups: Sequence[str], scores: Sequence[str]) -> None:
        """`key` is the id as text, `g0...` are the group's values as text, and `x0...` the scores."""
        sql, own = self.sql, {name: f"item.{_identifier(name)}" for name in (id, *groups, *scores)}
        texts = {"key": sql.composed.format(self._trimmed(own[id]))}
        for c, (name, edges) in enumerate(zip(groups, self._bands, strict=True)):
            texts[f"g{c}"] = self._banded(own[name], edges) if edges else self._spaced(own[name])
        numbers = {f"x{i}": sql.number.format(own[name]) for i, name in enumerate(scores)}
        self._step("raw", {"id": own[id], **texts, **numbers}, f"{_identifier(self.table)} AS item")
        patterns = {"pattern": sql.text(WHOLE_WITH_POINT), "first": sql.text(r"\1")}
        self._step("item", {**_same("id", *numbers), **{x: sql.whole.format(x, **patterns) for x in texts}})
        self._scores = list(numbers)

    def look_up(self) -> None:
        """`o0...` are each label's offset, and `b0...` its slope."""
        items, codes, joins = self._last, {}, []
        for c, values in enumerate(self._values):
            # Where two values differ in case alone, no other spelling fits either.
            fold = "lower" if len(set(map(key, values))) == len(values) else ""
            known = [
                (spelling, code) for code, name in enumerate(values, 1) for spelling in _spellings(name, fold)
            ]
            empty = [
                (spelling, 0) for name in ("", *self.rule.missing) for spelling in _spellings(name, fold)
            ]
            rows = ((self.sql.text(name), str(code)) for name, code in (*known, *empty))
            spellings = self._constant(f"spelling{c}", ["name", "code"], rows)
            names = self._step(
                f"name{c}",
                {"name": f"{fold}(name)", "code": "min(code)"},
                f"{spellings} GROUP BY {fold}(name)",
            )
            joins.append(f"LEFT JOIN {names} ON {names}.name = {fold}(g{c})")
            codes[f"c{c}"] = f"coalesce({names}.code, -1)"
        read = "".join(f" AND g{c} IS NOT NULL" for c in range(len(codes)))
        sound = f"key <> '' AND count(*) OVER (PARTITION BY key) = 1{read}"
        kept = _same("id", "key", *self._scores)
        self._step("coded", {**kept, "ok": sound, **codes}, "\n  ".join([items, *joins]))
        self._terms(list(codes))

    def _terms(self, codes: list[str]) -> None:
        rule, items, own = self.rule, self._last, len(self.group_columns)
        terms = [f"{kind}{i}" for kind in ("o" if rule.slopes is None else "ob") for i in self._labels]
        tables = {"cell": (codes, self._accepted(len(codes)))}
        if rule.within:
            tables["common"] = codes[:own], self._accepted(own)
        joins, found = [], []
        for name, (on, cells) in tables.items():
            numbers = [{value: str(code) for code, value in enumerate(("", *each))} for each in self._values]
            rows = (
                [*(code[value] for code, value in zip(numbers, cell, strict=False)), *map(self.sql.real, row)]
                for cell, row in zip(cells, self._charged(cells), strict=True)
            )
            found.append(table := self._constant(name, [*on, *terms], rows))
            joins.append(f"LEFT JOIN {table} ON " + " AND ".join(f"{table}.{c} = {items}.{c}" for c in on))
        nobody = (" AND " if rule.each_group else " OR ").join(f"{items}.{c} = 0" for c in codes[:own])
        ungrouped = dict(zip(terms, () if rule.ungrouped is None else rule.ungrouped, strict=False))
        chosen = {
            term: f"CASE WHEN {nobody} THEN {self.sql.real(ungrouped.get(term, 0))} "
            f"ELSE coalesce({', '.join(f'{table}.{term}' for table in found)}, NULL) END"
            for term in terms
        }
        self._kept = ["id", "key", *terms]
        ok = " AND ".join(["ok", "o0 IS NOT NULL", *self._valid_scores()])
        self._step(
            "joined", {**_same("id", "key", "ok", *self._scores), **chosen}, "\n  ".join([items, *joins])
        )
        self._step("checked", {**_same(*self._kept, *self._scores), "ok": f"coalesce({ok}, FALSE)"})
        self._kept.append("ok")

    def score(self, columns: int) -> None:
        """`s0...` are the log-scores, less any threshold, and `p0...` the model's probabilities."""
        rule, sql, real = self.rule, self.sql, self.sql.real
        values = [f"x{i}" for i in range(columns)]
        if rule.score_kind == kinds.DECISION:
            values = [
                f"({real(kinds.DOUBT / len(rule.labels))} + {real(1 - kinds.DOUBT)} * {x})" for x in values
            ]
        if rule.positive is None:
            logs = [self._log(x) for x in values]
        else:
            self._step("odds", {**_same(*self._kept), "z": f"CASE WHEN ok THEN {self._log_odds(values)} END"})
            logs = ["CASE WHEN z > 0 THEN -z ELSE 0 END", "CASE WHEN z < 0 THEN z ELSE 0 END"]
        logs = [f"CASE WHEN ok THEN {each} END" for each in logs]
        self._step("log", {**_same(*self._kept), **{f"s{i}": each for i, each in enumerate(logs)}})
        self._kept += [f"s{i}" for i in self._labels]
        if rule.objective != "accuracy" and rule.slopes is None:
            return
        shifted = [f"(s{i} + {real(shift)})" if shift else f"s{i}" for i, shift in enumerate(self._shifts)]
        self._step("top", {**_same(*self._kept), "top": sql.largest(shifted)})
        powers = {
            f"e{i}": f"exp({sql.largest([f'{s} - top', real(FAINTEST)])})" for i, s in enumerate(shifted)
        }
        self._step("power", {**_same(*self._kept), **powers})
        self._step("sum", {**_same(*self._kept, *powers), "total": " + ".join(powers)})
        shares = {f"p{i}": f"{power} / total" for i, power in enumerate(powers)}
        self._step("chance", {**_same(*self._kept), **shares})

    def decided(self) -> str:
        """`w0...` are what each label is worth. A tie goes to the first."""
        rule, real, source = self.rule, self.sql.real, self._last
        if rule.temperature:
            source = f"{source} LEFT JOIN {self._hashes()} ON name = key"
        worths = {}
        for i, (label, shift) in enumerate(zip(rule.labels, self._shifts, strict=True)):
            worth = f"p{i}" if rule.objective == "accuracy" else f"s{i}"
            if rule.objective == "accuracy" and shift:
                # A score exactly at the threshold is a tie, whatever the rounding.
                worth = f"CASE WHEN s0 = s1 THEN p0 ELSE p1 + 1 - {real(2 / (1 + np.exp(-shift)))} END"
            gain = f"o{i}" if rule.slopes is None else f"o{i} + b{i} * p{i}"
            if rule.temperature:
                gain += f" - {real(rule.temperature)} * ln(-ln({self._uniform(label)}))"
            worths[f"w{i}"] = (
                f"CASE WHEN s{i} > {real(FORBIDDEN / 2)} THEN {worth} + ({gain}) ELSE {real(FORBIDDEN)} END"
            )
        self._step("worth", {**_same("id", "ok"), **worths}, source)
        cases = " ".join(f"WHEN w{i} THEN {self.sql.text(label)}" for i, label in enumerate(rule.labels))
        label = f"CASE WHEN ok THEN CASE {self.sql.largest(list(worths))} {cases} END END"
        steps = ",\n".join(self._steps)
        query = f"WITH RECURSIVE {steps}\nSELECT id, {label} AS label FROM {self._last}"
        return f"SELECT id, label FROM (\n{query}\n) AS decided\n"

    # Names

    def _trimmed(self, value: str) -> str:
        blanks = " || ".join(["' '", *(f"{self.sql.character}({code})" for code in _BLANKS)])
        return f"trim(coalesce(CAST({value} AS TEXT), ''), {blanks})"

    def _spaced(self, value: str) -> str:
        """With each run of blanks as one space."""
        character, text = self.sql.character, self._trimmed(value)
        for code in _BLANKS:
            text = f"replace({text}, {character}({code}), ' ')"
        text = f"replace(replace({text}, ' ', ' ' || {character}(1)), {character}(1) || ' ', '')"
        return f"replace({text}, {character}(1), '')"

    def _banded(self, value: str, edges: Sequence[float]) -> str:
        """The name of a number's band, which may also be given. Other text is null, unless it is missing."""
        sql, names = self.sql, band_names(edges)
        number, text = sql.number.format(value), self._trimmed(value)
        blank = ", ".join(sql.text(name) for name in ("", "nan", *map(key, self.rule.missing)))
        named = f"WHEN {text} IN ({', '.join(map(sql.text, names))}) THEN {text}"
        ends = [*(f"< {sql.real(edge)}" for edge in edges), "IS NOT NULL"]
        bands = (f"WHEN {number} {end} THEN {sql.text(name)}" for end, name in zip(ends, names, strict=True))
        return f"CASE WHEN lower({text}) IN ({blank}) THEN '' {named} {' '.join(bands)} END"

    def _accepted(self, columns: int) -> list[tuple[str, ...]]:
        """Each combination of the first columns' values that has offsets."""
        cells, own = list(dict.fromkeys(cell[:columns] for cell in self._cells)), len(self.group_columns)
        if not self.rule.each_group or own < 2:
            return cells
        choices, strata = [("", *values) for values in self._values[:own]], {cell[own:] for cell in cells}
        if math.prod(map(len, choices)) * len(strata) > MOST_INTERSECTIONS:
            raise InputError(
                f"this rule accepts over {MOST_INTERSECTIONS:,} intersections of its group columns, "
                "which are too many for SQL: use rba apply or rba serve"
            )
        return [
            (*cell, *stratum)
            for cell in itertools.product(*choices)
            if any(cell)
            for stratum in sorted(strata)
        ]

    def _charged(self, cells: list[tuple[str, ...]]) -> Floats:
        """Each cell's offsets and slopes. One without a stratum stands for a stratum that is new."""
        width = len(self._values)
        new = max(self._values[-1], key=len, default="") + " new"
        names = [intersect([*cell, *[new] * (width - len(cell))]) if width > 1 else cell[0] for cell in cells]
        penalty, columns = self.rule.charges(self.rule.labels, names)
        blocks = [columns.block("all"), *([columns.block("true")] if columns.truth else [])]
        return 0.0 - np.vstack([penalty[:, block] for block in blocks]).T

    # Scores

    @property
    def _is_chance(self) -> bool:
        return self.rule.score_kind in (kinds.PROBABILITY, kinds.DECISION)

    @property
    def _shifts(self) -> Floats:
        return kinds.threshold_logits(self.rule.thresholds, self.rule.labels)

    def _valid_scores(self) -> list[str]:
        real, scores = self.sql.real, self._scores
        if self._is_chance:
            valid = [f"{x} BETWEEN {real(-kinds.ROUNDING)} AND {real(1 + kinds.ROUNDING)}" for x in scores]
        else:
            valid = [f"{x} < {real(LARGEST_SCORE)}" for x in scores]
        allowed = f"{self.sql.largest(scores)} > {real(0 if self._is_chance else FORBIDDEN)}"
        return [*valid, allowed] if len(scores) > 1 else valid

    def _log(self, value: str) -> str:
        if not self._is_chance:
            return self.sql.largest([value, self.sql.real(FORBIDDEN)])
        ends = f"WHEN {value} <= 0 THEN {self.sql.real(FORBIDDEN)} WHEN {value} >= 1 THEN 0"
        return f"CASE {ends} ELSE ln({value}) END"

    def _log_odds(self, values: list[str]) -> str:
        """Of the yes, less the threshold's."""
        rule, real, yes = self.rule, self.sql.real, values[-1]
        if len(values) == 2:
            odds = f"({self._log(yes)} - {self._log(values[0])})"
        elif self._is_chance:
            odds = f"({self._log(yes)} - {self._log(f'(1 - {yes})')})"
        else:
            odds = self._log(yes)
        if rule.points is not None:
            scaled = f"({yes} - {real(rule.points[0])}) * {real(rule.points[1])}"
            odds = f"CASE WHEN {yes} < {real(-LARGEST_SCORE)} THEN {real(FORBIDDEN)} ELSE {scaled} END"
        if rule.lower_is_better and self._is_chance and len(values) == 1:
            odds = f"({self._log(f'(1 - {yes})')} - {self._log(f'(1 - (1 - {yes}))')})"
        elif rule.lower_is_better:
            odds = f"-({odds})"
        if rule.points is not None or not rule.thresholds:
            return odds
        # In the engine's own arithmetic, so that a score equal to the threshold gives exactly 0.
        threshold = real(rule.thresholds[str(rule.positive)])
        return f"{odds} - (ln({threshold}) - ln(1 - {threshold}))"

    # Noise

    def _hashes(self) -> str:
        """`text_hash` of each id, a character at a time."""
        digits, digit = f"{self._prefix}digit", f"{self.sql.code_point}(substr(name, place + 1, 1))"
        self._steps.append(
            f"{digits}(name, place, hash) AS (\n"
            f"  SELECT key, 0, CAST(0 AS BIGINT) FROM {self._prefix}checked WHERE ok\n"
            f"  UNION ALL SELECT name, place + 1, (hash * {BASE} + {digit}) % {MODULUS}\n"
            f"  FROM {digits} WHERE place < length(name)\n)"
        )
        return self._step("hash", _same("name", "hash"), f"{digits} WHERE place = length(name)")

    def _uniform(self, label: str) -> str:
        value = f"((hash + {salt(str(self.rule.seed)) + salt(label)}) % {MODULUS})"
        for constant in ROUNDS:
            value = f"(({value} * {value} + {constant}) % {MODULUS})"
        return f"({value} + {self.sql.real(0.5)}) / {MODULUS}"

    # Steps

    def _step(self, name: str, columns: Mapping[str, str], source: str | None = None) -> str:
        """Materialized, as an engine would otherwise repeat each expression wherever it is used."""
        same = ", ".join(column for column, value in columns.items() if column == value)
        lines = [f"{value} AS {column}" for column, value in columns.items() if column != value]
        chosen, source = ",\n    ".join(filter(None, [same, *lines])), source or self._last
        self._last = self._prefix + name
        self._steps.append(f"{self._last} AS MATERIALIZED (\n  SELECT {chosen}\n  FROM {source}\n)")
        return self._last

    def _constant(self, name: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
        values = ",\n  ".join(f"({', '.join(row)})" for row in rows)
        self._steps.append(
            f"{self._prefix}{name}({', '.join(columns)}) AS MATERIALIZED (VALUES\n  {values}\n)"
        )
        return self._prefix + name


def _same(*columns: str) -> dict[str, str]:
    return {column: column for column in columns}


def _spellings(name: str, fold: str) -> list[str]:
    """An engine's `lower` may know ASCII alone, so the usual ways to write other letters are listed."""
    name = " ".join(name.split())
    if name.isascii() or not fold:
        return [name]
    cases = (name, name.lower(), name.upper(), name.title(), name.capitalize(), key(name))
    return sorted({unicodedata.normalize(form, each) for each in cases for form in ("NFC", "NFD")})
