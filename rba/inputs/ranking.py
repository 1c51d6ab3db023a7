"""Rankings: a row for each candidate of a query, with a score that is used as it is, or with its rank."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.core.arrays import Floats, Ints
from rba.core.errors import InputError
from rba.core.names import Names, listing, quoted
from rba.core.reference import Reference
from rba.files import cells
from rba.inputs import ids, roles
from rba.inputs.arguments import add_columns, is_table, with_columns
from rba.inputs.continuous import LARGEST, SCORE
from rba.inputs.corpus import Corpus
from rba.inputs.groups import blank_reference, known_groups, read_groups
from rba.inputs.kinds import Scale
from rba.inputs.options import ReadOptions
from rba.inputs.reader import read_table
from rba.inputs.schema import Schema
from rba.inputs.table import Table
from rba.structures.ranking import Ranking

if TYPE_CHECKING:
    import pyarrow as pa

EXPOSURE = "exposure"
"""The one label of a rule for rankings."""

MOST_GROUPS = 100

_VALUES = ("group", "true_label", "id")
"""The options that may hold a column's values in place of its name, as `query` may."""

READING = (*_VALUES, "query", "top", "score_column", "label", "edges", "missing", "ignore", "header", "name")
"""The options that say how rankings are read."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Queries:
    """The candidates of some queries, in the order of their rows.

    Attributes:
        query_column: Where the queries were found, if that was a column of the user's.
        keys: Each query's name, in order of appearance.
        ids: Each candidate's id. Without them, candidates go by the numbers of their rows.
        ranks: The ranks that the table gives, with 0 for none, if it was read for those.
        relevance: Each candidate's true relevance, if known.
        reference: The groups' target shares of exposure. If blank, their shares of the candidates.
    """

    name: str
    schema: Schema
    query_column: str | None
    ranking: Ranking
    keys: pa.Array
    ids: pa.Array | None
    ranks: Ints | None
    relevance: Floats | None
    reference: Reference
    notes: tuple[str, ...]

    @cached_property
    def target(self) -> Floats:
        """Each group's target share of exposure."""
        if (shares := self.reference.shares) and shares[0]:
            return np.array(shares[0], dtype=np.float64)
        counts = self.ranking.candidates.sum(axis=0)[:-1]
        return np.asarray(counts / max(counts.sum(), 1))

    @cached_property
    def ideal(self) -> Floats | None:
        """Each query's discounted gain when it is ranked by true relevance."""
        if self.relevance is None:
            return None
        ranking = Ranking(
            self.relevance, self.ranking.query, 0 * self.ranking.group - 1, (), self.ranking.top
        )
        return ranking.gains(ranking.decode())

    @property
    def candidate_ids(self) -> pa.Array:
        return cells.from_numpy(np.arange(len(self.ranking.query))) if self.ids is None else self.ids


def read_queries(
    source: Any,
    schema: Schema | None = None,
    *,
    query: Any = None,
    top: Any = None,
    reference: Any = None,
    ranked: bool = False,
    name: str | None = None,
    **given: Any,
) -> Queries:
    """A table, a file or an array of scores. With a `schema`, they are read as its own were.

    With `ranked`, the table holds each candidate's rank in place of a score.
    """
    if isinstance(top, bool) or not isinstance(top, Integral) or not 1 <= int(top) < 2**31:
        found = "" if top is None else f", and not {top!r}"
        raise InputError(
            f"a ranking needs --top K, the number of candidates that a query shows, from 1{found}"
        )
    values = {role: given.pop(role, None) for role in _VALUES}
    if isinstance(source, Corpus):
        raise InputError("rankings need a table with a row for each candidate: pass --scores FILE")
    if not is_table(source):
        source, given = {"rank" if ranked else SCORE: source}, given | {"score_column": SCORE}
    named = query if isinstance(query, str) else None
    if query is not None and named is None:
        source = add_columns(source, {"query": query})
    source, options = with_columns(source, ReadOptions(**given, row_names=False), **values)
    if schema is not None:
        options = schema.reading(options)
    table = read_table(
        source, header=options.header, name="ranks" if ranked else "scores", expect=options.expect
    )
    table = table.without(options.ignore)
    # The predictions that we write call it `query` whatever it was called before.
    column = table.find(named or "query") or (table.find("query") if ranked or schema else None)
    keys, codes = _numbered(table, column := column or table.require(named or "query", "--query"))
    id_column, columns = roles.id_column(table, options), roles.group_columns(table, options)
    if column in (id_column, *columns):
        raise InputError(f"{table.source}: {quoted(column)} cannot be the query and also the id or the group")
    if id_column:
        _refuse_repeats(table, id_column, codes, _numbered(table, id_column)[1], "is in this query twice")
    if weighting := roles.WeightColumns.find(table, options, [column, options.score_column, *columns]).count:
        raise InputError(f"{table.source}: each candidate counts once in a ranking: --ignore {weighting}")

    target = _target(reference, options)
    group = _groups(table, columns, options, schema or target)
    if schema is None:
        # Columns that were made up for values mean nothing to the tables that a rule meets later.
        options = replace(options, id=options.id if isinstance(values["id"], str) else None)
        schema = Schema.of(Scale(), [EXPOSURE], group.values, options)
    scores = np.zeros(len(table)) if ranked else _scores(table, options, "score_column" in given)
    ranks = _ranks(table, codes) if ranked else None
    notes = list(table.notes)
    if ranks is not None and ranks.all() and ranks.max() <= int(top) and target is None:
        notes.append(f"Every row of {table.source} is shown, so it may lack the candidates that are not")
    return Queries(
        name=name or table.source,
        schema=schema,
        query_column=named,
        ranking=Ranking(scores, codes, group.codes, group.values, int(top)),
        keys=keys,
        ids=ids.read_ids(table, id_column) if id_column else None,
        ranks=None if ranks is None else np.where(ranks <= int(top), ranks, 0),
        relevance=_relevance(table, options),
        reference=target or Reference.blank(group.values),
        notes=tuple(notes),
    )


def read_ranks(source: Any, queries: Queries) -> Ints:
    """The ranks that a table gives these candidates, by query and id. One that it leaves out has none."""
    import pyarrow.compute as pc

    def pairs(keys: pa.Array, query: Ints, own: pa.Array) -> pa.Array:
        names = ids.keys(keys).take(cells.from_numpy(query))
        return pc.binary_join_element_wise(names, ids.keys(own), cells.scalar("\0"))

    table = read_table(source, name="ranks")
    keys, query = _numbered(table, table.find(queries.query_column or "query") or table.require("query"))
    column = roles.id_column(table, ReadOptions(id=queries.schema.id_column)) or table.require("id")
    _refuse_repeats(table, column, query, _numbered(table, column)[1], "is in this query twice")
    ours = pairs(queries.keys, queries.ranking.query, queries.candidate_ids)
    at = cells.to_numpy(pc.index_in(pairs(keys, query, ids.read_ids(table, column)), value_set=ours), null=-1)
    table.refuse(
        at < 0, column, f"is no candidate of its query in {queries.name}: give the scores that it came from"
    )
    ranks = np.zeros(len(ours), dtype=np.int64)
    ranks[at] = _ranks(table, query)
    return np.where(ranks <= queries.ranking.top, ranks, 0)


def _numbered(table: Table, column: str) -> tuple[pa.Array, Ints]:
    """A column's distinct values in order of appearance, and each row's place among them."""
    import pyarrow as pa

    values = cells.plain(table.arrow.column(column), table.source)
    if not pa.types.is_integer(values.type) or values.null_count:
        names = table.text(column)
        table.refuse(~cells.matches(names, r"(?s).*\S.*"), column, "is empty: fill it in for every row")
        values = ids.keys(ids.read_ids(table, column))
    return cells.encode(values)


def _refuse_repeats(table: Table, column: str, query: Ints, codes: Ints, cause: str) -> None:
    """Codes under 0 may repeat."""
    pairs = np.where(
        codes < 0, -1 - np.arange(len(codes)), query.astype(np.int64) * (codes.max() + 1) + codes
    )
    if not np.diff(np.sort(pairs)).all():
        repeated = np.ones(len(pairs), dtype=bool)
        repeated[np.unique(pairs, return_index=True)[1]] = False
        table.refuse(repeated, column, f"{cause}: keep one of the rows, or correct it")


def _groups(
    table: Table, columns: tuple[str, ...], options: ReadOptions, known: Schema | Reference | None
) -> Names:
    group = (
        read_groups(table, columns, options)
        if known is None
        else known_groups(table, columns, options, known.groups)
    )
    blank_reference(group.values, columns, table.source)
    if len(group.values) > MOST_GROUPS:
        raise InputError(
            f"{table.source}: has {len(group.values):,} groups, and a ranking takes up to {MOST_GROUPS}: "
            "merge some, or band a number with --edges"
        )
    return group


def _scores(table: Table, options: ReadOptions, stated: bool) -> Floats:
    column = table.find(options.score_column or SCORE) or (None if stated else table.find(SCORE))
    column = column or table.require(options.score_column or SCORE, "--score-column")
    scores = np.asarray(table.numbers(column), dtype=np.float64)
    table.refuse(
        ~(np.abs(scores) <= LARGEST), column, f"is not a finite number under {LARGEST:g}: correct it"
    )
    return scores


def _ranks(table: Table, query: Ints) -> Ints:
    ranks = table.numbers(column := table.require("rank"), empty=np.nan)
    whole = np.isnan(ranks) | ((ranks >= 1) & (ranks < 2**31) & (ranks == np.floor(ranks)))
    table.refuse(
        ~whole, column, "is not a rank: count from 1, and leave it empty for a candidate who is not shown"
    )
    given = np.nan_to_num(ranks).astype(np.int64)
    _refuse_repeats(table, column, query, given - 1, "is given twice in this query")
    return given


def _relevance(table: Table, options: ReadOptions) -> Floats | None:
    """A candidate who has not been judged counts as irrelevant."""
    named = options.true_label or options.label
    column = (
        table.require(named, "--true-label") if named else table.find("relevance") or table.find("true_label")
    )
    if column is None:
        return None
    values = np.asarray(table.blanked(column, options.missing).numbers(column, empty=0.0), dtype=np.float64)
    table.refuse(
        ~((values >= 0) & (values <= LARGEST)), column, "is not a relevance: give a number, 0 or more"
    )
    return values


def _target(given: Any, options: ReadOptions) -> Reference | None:
    """Shares by group, from a mapping, or from a table of shares, of counts or of people."""
    if given is None or (isinstance(given, Reference) and given.is_blank):
        return None
    if isinstance(given, Reference) and given.labels == (EXPOSURE,):
        return given
    if isinstance(given, Mapping) and all(
        np.ndim(value) == 0 and not isinstance(value, Mapping) for value in given.values()
    ):
        whole = all(isinstance(value, Real) and float(value).is_integer() for value in given.values())
        given = {"group": list(given), "count" if whole else "share": list(given.values())}
    elif not is_table(given) or (
        isinstance(given, Mapping) and any(isinstance(v, Mapping) for v in given.values())
    ):
        raise InputError('the reference of a ranking gives each group its share, as in {"f": 0.5, "m": 0.5}')
    table = read_table(given, header=options.header, name="the reference", expect=options.expect)
    if len(table) == 1 and len(table.columns) > 1 and all(map(table.is_numeric, table.columns)):
        # A column for each group, as a JSON object has it.
        return _target({name: float(table.numbers(name)[0]) for name in table.columns}, options)
    group = read_groups(table, columns := roles.group_columns(table, options), options)
    blank_reference(group.values, columns, table.source)
    share, count = table.find("share"), table.find("count")
    # Read as people, a row for each group would give equal shares, whatever stands beside it.
    others = [column for column in table.columns if column not in columns]
    if others and not (share or count) and np.count_nonzero(group.codes >= 0) == len(group.values):
        raise InputError(
            f"{table.source}: has a row for each group, but no column 'share' or 'count' among "
            f"{listing(others)}: give the column of targets one of those names"
        )
    amounts = table.numbers(share) if share else table.counts(count) if count else np.ones(len(table))
    sums = np.bincount(group.codes + 1, amounts, len(group.values) + 1)[1:]
    if not sums.any():
        raise InputError(
            f"{table.source}: counts nobody in {listing(group.values)}: give each group its count"
        )
    shares = sums.tolist() if share else [Fraction(each) / Fraction(sums.sum()) for each in sums.tolist()]
    try:
        return Reference.from_shares([EXPOSURE], group.values, [shares])
    except InputError:
        found = ", ".join(f"{each:g}" for each in sums)
        raise InputError(
            f"{table.source}: the shares are {found}: give fractions from 0 to 1 that sum to 1"
        ) from None
