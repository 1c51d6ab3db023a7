"""A rule's lists for some queries, and lists as predictions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.core.arrays import Array, Floats, Ints
from rba.core.errors import InputError
from rba.files import cells
from rba.inputs import ids
from rba.inputs.ranking import Queries, read_queries
from rba.rule.decoding import PartOutput
from rba.rule.predictions import Predictions
from rba.rule.terms import Terms
from rba.structures.draws import draws_of, noise

if TYPE_CHECKING:
    import pandas as pd


def queries_for(rule: Terms, source: Any, *, query: Any = None, **given: Any) -> Queries:
    """New queries, read as those that the rule was fitted on."""
    query = rule.query_column if query is None else query
    return read_queries(source, rule, query=query, top=rule.top, reference=rule.reference, **given)


def tie_noise(queries: Queries, seed: int) -> Floats:
    """`[queries, groups + 1]`, drawn from each query's name. It keeps the order within each group."""
    drawn = noise(draws_of(ids.to_numpy(queries.keys), seed), queries.ranking.groups, two_sided=True)
    return np.pad(drawn, ((0, 0), (0, 1)))


def offsets_for(rule: Terms, queries: Queries) -> Floats:
    """What the rule adds to the scores of each group and of "no group": one row, or one for each query."""
    offsets = np.append(rule.offsets[0], 0.0)
    return offsets + rule.temperature * tie_noise(queries, rule.seed) if rule.temperature else offsets


def ranks_under(rule: Terms, queries: Queries) -> Ints:
    return queries.ranking.decode(offsets_for(rule, queries))


class Ranks(Predictions):
    """The predictions of a calibration or a rule for rankings: each candidate's rank, in input order."""

    def __init__(self, queries: Queries, ranks: Ints) -> None:
        self._queries, self._ranks = queries, ranks

    @property
    def ranks(self) -> Ints:
        return self._ranks

    @cached_property
    def groups(self) -> Array:
        ranking = self._queries.ranking
        return np.array([*ranking.groups, None], dtype=object)[ranking.group]

    def to_frame(self) -> pd.DataFrame:
        """The rows of `predictions.csv` as a pandas data frame. `rank` is missing past the top."""
        return cells.table_of(self.columns()).to_pandas().astype({"rank": "Int64"})

    def columns(self) -> dict[str, Any]:
        """Those of `predictions.csv`, as Arrow arrays."""
        queries, ranking = self._queries, self._queries.ranking
        return {
            "query": queries.keys.take(cells.from_numpy(ranking.query)),
            "id": queries.candidate_ids,
            "group": cells.from_codes(ranking.groups, ranking.group),
            "rank": cells.from_numpy(self._ranks, null=self._ranks == 0),
        }

    def _parts(self) -> Iterator[PartOutput]:
        raise InputError("these predictions are ranks, and have no labels: use .ranks")

    def _write(self, predictions: Path, probabilities: Path | None = None) -> None:
        from rba.files.writers import write_csv

        write_csv(predictions, self.columns())

    def __reduce__(self) -> tuple[Any, ...]:
        return Ranks, (self._queries, self._ranks)

    def __len__(self) -> int:
        return len(self._ranks)

    def __repr__(self) -> str:
        return f"<Predictions ({len(self):,}): ranks {np.array2string(self._ranks, threshold=8)}>"
