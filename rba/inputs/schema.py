"""What a model's scores and the columns beside them mean. A rule stores it, to read new items alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from msgspec import Meta

from rba.core.arrays import Floats
from rba.core.errors import InputError
from rba.core.names import Names, listing
from rba.inputs import kinds
from rba.inputs.kinds import Name, Scale
from rba.inputs.options import Edges, ReadOptions, bands_of, read_edges
from rba.structures import Choice, MultiLabel


@dataclass(frozen=True, eq=False, kw_only=True)
class Schema(Scale):
    """The scale of some scores, the names that they are read against, and where to find them in a table.

    Attributes:
        labels: The labels that the model scores. For a yes or no, the positive one is second.
        groups: The known groups. With strata, each is a group within one stratum.
        group_columns: The columns whose intersection is the group, if not just `group`.
        within: The columns of the strata, whose values end the name of each group.
        edges: Where numeric columns among those are cut into bands.
        each_group: Each group column counts on its own, so a new intersection of known values is accepted.
        blind: Items come with P(group), and decisions use nothing else about the group.
        score_column: The column that holds the one score of a yes or no, or a list of scores.
        score_prefix: What stands before the label in the name of each score column.
        listed_labels: The labels of a list of scores, in its order.
        columns_read: The score columns as the table named them, for a reader that cannot look, such as SQL.
        id_column: The column of ids, if not `id`.
        missing: Texts that stand for an empty cell among groups and labels.
        model: The fingerprint of the model, if its scores name one.
    """

    labels: Annotated[tuple[Name, ...], Meta(min_length=1)] = ()
    groups: Annotated[tuple[Name, ...], Meta(min_length=2)] = ()
    group_columns: tuple[Name, ...] = ()
    within: tuple[Name, ...] = ()
    edges: Edges | None = None
    each_group: bool = False
    blind: bool = False
    score_column: Name | None = None
    score_prefix: Name | None = None
    listed_labels: tuple[Name, ...] | None = None
    columns_read: tuple[Name, ...] = ()
    id_column: Name | None = None
    missing: tuple[Name, ...] = ()
    model: Name | None = None

    def __post_init__(self) -> None:
        # A rule's file may have been edited by hand.
        if self.edges is not None:
            bands_of(read_edges(self.edges), self.group_columns, self.within)
        pointed = self.score_kind == kinds.POINTS
        if pointed != (self.points is not None) or (pointed and not self.positive):
            raise InputError('"points" goes with the score kind "points" and no other, and needs "positive"')

    @classmethod
    def of(cls, scale: Scale, labels: Sequence[str], groups: Sequence[str], options: ReadOptions) -> Schema:
        """The schema of scores that were read with these options."""
        return cls(
            **vars(scale.scale_for()),
            labels=tuple(labels),
            groups=tuple(groups),
            group_columns=options.group,
            within=options.within,
            edges=options.edges or None,
            each_group=options.each_group,
            blind=options.blind,
            score_column=options.score_column,
            score_prefix=options.score_prefix or None,
            listed_labels=options.labels,
            id_column=options.id,
            missing=options.missing,
        )

    def reading(self, given: ReadOptions) -> ReadOptions:
        """The options for more scores of this schema. `given` may rename columns, and state their kind."""
        turned = given.lower_is_better and not self.lower_is_better
        if given.decision_threshold is not None or given.positive not in (None, self.positive) or turned:
            raise InputError(
                "the rule holds its own decision threshold, positive label and direction: leave out "
                "--decision-threshold, --positive and --lower-is-better"
            )
        return replace(
            self.grouping(replace(given, group=given.group or (() if self.blind else self.group_columns))),
            id=given.id or self.id_column,
            score_column=given.score_column or self.score_column,
            score_prefix=given.score_prefix or self.score_prefix,
            labels=given.labels or self.listed_labels,
            blind=self.blind,
            each_group=self.each_group,
            multi_label=self.multi_label or given.multi_label,
            positive=self.positive,
            scale=self.scale_for(given.score_kind),
        )

    def grouping(self, given: ReadOptions) -> ReadOptions:
        """The options with this schema's bands, strata and missing values, for scores or for decisions."""
        if given.within and len(given.within) != len(self.within):
            raise InputError(
                f"the rule's strata are those of the columns {listing(self.within)}: leave out --within, or "
                "calibrate again with it"
            )
        given = given.ordered_as((*self.group_columns, *self.within))
        group, within = given.group or (self.group_columns if self.edges else ()), given.within or self.within
        # Edges follow a column's place, since the column may have another name here.
        columns = (*(group or ["group"]), *within)
        bands = self.bands if len(columns) == len(self.bands) else ()
        if given.edges and bands_of(given.edges, group, within) != bands:
            raise InputError("the rule holds its own edges: leave out --edges, or calibrate again with them")
        edges = {column: edges for column, edges in zip(columns, bands, strict=False) if edges}
        return replace(
            given, group=group, within=within, edges=edges, missing=(*given.missing, *self.missing)
        )

    @property
    def bands(self) -> tuple[tuple[float, ...], ...]:
        """The edges of each group column and then of each stratum column. Those of most are empty."""
        return bands_of(self.edges or {}, self.group_columns, self.within)


def structure_of(
    scale: Scale, values: Floats, labels: Sequence[str], group: Names, chances: Floats | None = None
) -> Choice | MultiLabel:
    """The one step from raw scores `[items, labels]` to what the solver, a rule and a stream decide on.

    With `chances[items, groups]`, the logarithms of P(group), the group is predicted with the label.
    """
    scores, names = scale.log_scores(values, labels), {"labels": labels, "groups": group.values}
    if chances is None:
        return (MultiLabel if scale.multi_label else Choice)(scores, group_codes=group.codes, **names)
    if scale.multi_label:
        return MultiLabel(np.repeat(scores[:, None], chances.shape[1], axis=1), group_scores=chances, **names)
    return Choice(scores[:, :, None] + chances[:, None, :], **names)
