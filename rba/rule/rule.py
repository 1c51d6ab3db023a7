"""The fix for serving: fixed offsets on a model's scores. Using one on arrays needs NumPy alone."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rba.constraints.families import SHARES
from rba.core.arrays import Array, Floats
from rba.core.errors import InputError
from rba.core.json_values import numbers
from rba.core.names import lookup
from rba.inputs import kinds
from rba.inputs.corpus import Part
from rba.inputs.new_items import read_items, thresholded
from rba.rule.decoding import decide, view_of
from rba.rule.predictions import AdjustedScores, Predictions
from rba.rule.terms import Terms

if TYPE_CHECKING:
    import pandas as pd

    from rba.rule.torch_module import RuleModule
    from rba.structures.base import Output, Structure


MOST_ROWS = 40
HALVINGS = 50


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Rule(Terms):
    """The fix that you deploy: it adds an offset for each label and group to a model's scores.

    For a yes or no, that is a threshold for each group. An item's answer depends on that item alone, so any
    one batch scatters around the limits. `rba.calibrate` fits it, and `print` shows it.

    Attributes:
        labels: The labels that the model scores, in the order of its columns.
        groups: The groups that the rule knows.
        offsets: `[labels, groups]`, what each label's score gains.
        status: How its calibration ended. If "infeasible" or "unsolved", it decides only with `allow_unmet`.

    Examples:
        >>> import rba
        >>> from rba.examples import income
        >>> rule = rba.calibrate(income("dev"), require={"parity": 0.05}).rule
        >>> rule.apply([0.4, 0.4], group=["Female", "Male"]).labels.tolist()
        ['yes', 'no']
    """

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Rule:
        """Read a `rule.json`."""
        from rba.rule.rule_file import read_rule

        return cls(**read_rule(Path(path)))

    @classmethod
    def from_json(cls, text: str | bytes) -> Rule:
        """Read what `to_json` gave."""
        from rba.files.jsonfile import parse_json
        from rba.rule.rule_file import rule_fields

        return cls(**rule_fields(parse_json(text, "the rule"), "the rule"))

    def to_json(self) -> str:
        """The text of `rule.json`."""
        from rba.rule.rule_file import rule_text

        return rule_text(self)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a `rule.json`, whole or not at all."""
        from rba.files.output import staged_file

        with staged_file(Path(path), overwrite=overwrite) as stage:
            stage.write_text(self.to_json(), encoding="utf-8")

    def apply(
        self,
        scores: Any,
        *,
        group: Any = None,
        labels: Sequence[Any] | Array | None = None,
        score_kind: Literal["probability", "logit"] | None = None,
        id: Any = None,
        membership: Any = None,
        within: Any = None,
        query: Any = None,
        allow_unmet: bool = False,
    ) -> Predictions:
        """Decide for new items, from the model's scores as it gives them.

        One item may come alone, as its scores and its one group. A batch may be empty.

        Args:
            scores: An array `[items, labels]` (`[items]` for a yes or no), a structure, or a table.
            group: Each item's group (None for no group; a tuple for an intersection), or a table's column.
            labels: The array's columns, if they are not in the order of the rule's `labels`.
            score_kind: What the scores are, if not what they were when the rule was fitted.
            id: Each item's id, by which a rule with a `temperature` draws lots. By default its row number.
            membership: For a blind rule, P(group) as `[items, groups]`, in place of `group`.
            within: For a rule with strata, each item's stratum, or a table's column.
            query: For a rule for rankings, each candidate's query, or a table's column.
            allow_unmet: Decide even if the rule's calibration ended "infeasible" or "unsolved".

        Returns:
            Each item's decision, in the order of the input.

        Raises:
            InputError: The scores do not fit the rule, or name a group or label that it does not know.
        """
        self.require_met(allow_unmet)
        if self.top:
            from rba.inputs.continuous import refuse_others
            from rba.rule.ranking import Ranks, queries_for, ranks_under

            unused = {"labels": labels, "score_kind": score_kind, "membership": membership, "within": within}
            refuse_others(unused, (), "rankings")
            queries = queries_for(self, scores, query=query, group=group, id=id)
            return Ranks(queries, ranks_under(self, queries))
        if query is not None:
            raise InputError(
                "query= is for a rule that was fitted on rankings, and this one was not: leave it out"
            )
        if self.continuous:
            from rba.inputs.continuous import read_scored, refuse_others

            refuse_others(
                {"labels": labels, "score_kind": score_kind, "membership": membership, "within": within}, ()
            )
            items = read_scored(scores, self, group=group, id=id)
            return AdjustedScores(self.adjusted(items.scores, items.group.codes), items.group, items.ids)
        beside = {
            "group": ... if group is None else group,
            "within": within,
            "id": id,
            "membership": membership,
        }
        parts = read_items(self, scores, labels=labels, score_kind=score_kind, **beside)
        firsts = accumulate((len(part.structure) for part in parts), initial=0)
        decided = [decide(self, part, first) for part, first in zip(parts, firsts, strict=False)]
        return Predictions(lambda: iter(decided))

    def decode(self, structure: Structure) -> Output:
        """Each item's best output under the rule's thresholds and offsets."""
        if self.blind:
            raise InputError("a blind rule also needs each item's P(group): use apply(..., membership=)")
        items = view_of(self, structure).items(Part(thresholded(self, structure)))
        return replace(items, temperature=self.temperature).decode(
            *self.charges(structure.labels, structure.groups)
        )

    @property
    def probability_met(self) -> float | None:
        """The estimated chance that the population it was fitted on meets every requirement under it."""
        return self.fitted.get("probability_met")

    @property
    def cutoffs(self) -> dict[str, float | None] | None:
        """For a yes or no by known group: the model's probability above which each group gets a yes.

        For points it is in points, and with `lower_is_better` a yes lies below it. It is None for other
        rules, and for a group whose decisions have no such threshold.
        """
        return cutoffs(self)

    def to_sql(
        self,
        table: str,
        *,
        dialect: Literal["sqlite", "postgres", "duckdb"],
        id: str | None = None,
        group: str | Sequence[str] = (),
        within: str | Sequence[str] = (),
        score_column: str | Sequence[str] = (),
        allow_unmet: bool = False,
    ) -> str:
        """Write the rule as one SQL query, which gives each row's `id` and the `label` that `apply` gives.

        A row that `apply` would refuse gets a null label.

        Args:
            table: The table or view that holds the scores.
            dialect: The database that will run it.
            id: The column of ids. It, and the next three, are by default named as they were in calibration.
            group: The group column, or each of them in the rule's order.
            within: The stratum column, or each of them in the rule's order.
            score_column: The score of a yes or no, or else each label's score in the rule's order.
            allow_unmet: Export the rule even if its calibration ended `infeasible` or `unsolved`.

        Raises:
            InputError: The rule is blind, predicts groups or label sets, or draws by an earlier hash.

        Examples:
            >>> rule = Rule(labels=("no", "yes"), groups=("f", "m"), offsets=np.zeros((2, 2)))
            >>> rule.to_sql("applicants", dialect="sqlite").startswith("SELECT id, label FROM")
            True
        """
        from rba.rule.sql import rule_sql

        self.require_met(allow_unmet)
        named = {"group": group, "within": within, "score_column": score_column}
        listed = {option: [names] if isinstance(names, str) else names for option, names in named.items()}
        return rule_sql(self, table, dialect, id=id, **listed)

    def to_module(self, *, score_kind: str | None = None, allow_unmet: bool = False) -> RuleModule:
        """The rule as a PyTorch module: `module(scores, group)` gives scores whose argmax is `apply`'s label.

        Args:
            score_kind: What the module's scores will be, if not what they were when the rule was fitted.
            allow_unmet: Make it even if the rule's calibration ended `infeasible` or `unsolved`.
        """
        from rba.rule.torch_module import RuleModule

        self.require_met(allow_unmet)
        return RuleModule(self, score_kind)

    def to_frame(self) -> pd.DataFrame:
        """A row for each label and group, with its `offset` and any `slope`."""
        import pandas as pd

        return pd.DataFrame(offset_rows(self)).set_index(["label", "group"])

    def __str__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return f'<pre style="line-height: 1.3">{escape(str(self))}</pre>'

    def __repr__(self) -> str:
        moved = int(np.any(self.offsets, axis=1).sum())
        return f"<Rule: offsets for {moved:,} of {len(self.labels):,} labels, in {len(self.groups):,} groups>"


def yes_label(rule: Terms) -> str | None:
    """Of a rule between two labels, the positive one, or else the second."""
    if len(rule.labels) != 2 or rule.multi_label:
        return None
    named = rule.positive or (rule.requirements or {}).get("positive")
    return rule.labels[1 if named is None else lookup([named], rule.labels)[0]]


def cutoffs(rule: Terms) -> dict[str, float | None] | None:
    """See `Rule.cutoffs`."""
    label = yes_label(rule)
    if label is None or rule.blind or not rule.group_known or rule.score_kind == kinds.DECISION:
        return None
    yes = rule.labels.index(label)
    offset = rule.offsets[yes] - rule.offsets[1 - yes]
    slopes = np.zeros_like(rule.offsets) if rule.slopes is None else rule.slopes
    usual = rule.thresholds.get(label, 0.5)

    def wins(p: Floats) -> Any:
        own = (
            2 * (p - usual)
            if rule.objective == "accuracy"
            else kinds.logit(p) - kinds.logit(np.array([usual]))
        )
        return own + offset + slopes[yes] * p - slopes[1 - yes] * (1 - p) > 0

    rising = (np.diff(wins(np.linspace(0, 1, 1001)[:, None]).astype(int), axis=0) >= 0).all(axis=0)
    low, high = np.zeros(len(rule.groups)), np.ones(len(rule.groups))
    for _ in range(HALVINGS):
        above = wins(middle := (low + high) / 2)
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return dict(
        zip(rule.groups, numbers(np.where(rising, np.round(rule.score_at(high), 12), np.nan)), strict=True)
    )


def offset_rows(rule: Terms) -> list[dict[str, Any]]:
    """A row for each label and group. The group is None for the items without one."""
    rows = []
    for i, label in enumerate(rule.labels):
        for g, group in enumerate(rule.groups):
            slope = {} if rule.slopes is None else {"slope": float(rule.slopes[i, g])}
            rows.append({"label": label, "group": group, "offset": float(rule.offsets[i, g]), **slope})
        if rule.ungrouped is not None:
            rows.append({"label": label, "group": None, "offset": float(rule.ungrouped[i])})
    return rows


def as_text(rule: Terms) -> str:
    required = (rule.requirements or {}).get("require") or {SHARES.name: rule.fitted.get("margin")}
    limits = ", ".join(f"{name}={limit:g}" for name, limit in required.items() if limit is not None)
    if (rule.requirements or {}).get("total"):
        limits = f"{limits} and totals" if limits else "totals"
    lines = [f"Rule for {limits}" if limits else "Rule"]
    if rule.top:
        lines += ["", f"Each query shows its top {rule.top:,} candidates by score plus their group's offset:"]
        lines += _table(
            ["Group", "Offset"], [[g, f"{x:+.6g}"] for g, x in zip(rule.groups, rule.offsets[0], strict=True)]
        )
        ties = f"Noise of size {rule.temperature:.2g}, drawn from each query's name, decides ties."
        return _printable([*lines, *["", ties] * bool(rule.temperature)])
    if rule.continuous:
        lines += ["", "Each group's scores go through its own rising map, and then gain its offset:"]
        points = [len((rule.maps or {}).get(group, [()])[0]) for group in rule.groups]
        rows = [
            [g, str(n), f"{x:+.6g}"] for g, n, x in zip(rule.groups, points, rule.offsets[0], strict=True)
        ]
        return _printable([*lines, *_table(["Group", "Points of the map", "Offset"], rows)])
    if found := cutoffs(rule):
        what, side = "score" if rule.points else "probability", "below" if rule.lower_is_better else "above"
        rows = [[group, "none" if value is None else f"{value:.4f}"] for group, value in found.items()]
        lines += ["", f"An item gets {yes_label(rule)} when the model's {what} is {side}:"]
        lines += _table(["Group", "Threshold"], rows)
    scale = "probability" if rule.objective == "accuracy" else "log-score"
    by = "averaged by P(group)" if rule.blind else "by group"
    lines += ["", f"Added to each label's {scale}, {by}; the highest wins:"]
    if rule.multi_label:
        lines[-1] = f"Added to each label's score, {by}; a label above 0 is on:"
    lines += _grid(rule, rule.offsets, rule.ungrouped)
    if rule.slopes is not None:
        lines += [
            "",
            "Added too, times the model's probability of the label:",
            *_grid(rule, rule.slopes, None),
        ]
    if rule.temperature:
        lines += ["", f"Near ties are decided by lot, from each item's id (noise of {rule.temperature:.2g})."]
    return _printable(lines)


def _printable(lines: list[str]) -> str:
    """Names are the user's text, and must not steer a terminal."""
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _grid(rule: Terms, values: Floats, ungrouped: Floats | None) -> list[str]:
    """The labels that it moves, the largest moves first where they are too many to show."""
    table = values if ungrouped is None else np.column_stack([values, ungrouped])
    size = np.abs(table).max(axis=1)
    shown = np.sort(np.argsort(-size, kind="stable")[: min(np.count_nonzero(size), MOST_ROWS)])
    if not len(shown):
        return ["  nothing"]
    rows = [[rule.labels[i], *(f"{value + 0.0:+.4f}" for value in table[i])] for i in shown]
    lines = _table(["Label", *rule.groups, *([] if ungrouped is None else ["(no group)"])], rows)
    rest = np.count_nonzero(size) - len(shown)
    return [*lines, f"  and {rest:,} more labels, in to_frame()"] if rest else lines


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    return [
        "  ".join(
            ["", name.ljust(first), *(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))]
        )
        for name, *cells in (header, *rows)
    ]
