"""A corpus once it is read: the reference, and the scores in one part or many."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from rba.core.arrays import Array, Floats
from rba.core.decisions import Truth
from rba.core.errors import InputError
from rba.core.migrations import Migrated
from rba.core.reference import Reference
from rba.inputs import kinds
from rba.inputs.kinds import Scale
from rba.inputs.options import ReadOptions
from rba.inputs.schema import Schema
from rba.structures import Choice, Structure

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, eq=False)
class Part:
    """One file of scores. Without `ids`, an item's id is its row number in the whole split.

    `marginals` replaces `structure` wherever scores are read as a distribution. `columns` holds a row for
    each candidate, as the user gave it. `weights[N]` says how many items each stands for. `membership[N, G]`
    is P(group) where decisions are blind to the group: every item of `structure` then has no group.
    """

    structure: Structure
    ids: Array | None = None
    truth: Truth | None = None
    marginals: Structure | None = None
    columns: pa.Table | None = None
    weights: Floats | None = None
    membership: Floats | None = None


@dataclass(frozen=True, eq=False)
class Held:
    """The loader of a part that is in memory already. Unlike a lambda, it pickles."""

    part: Part

    def __call__(self) -> Part:
        return self.part


@dataclass(frozen=True, eq=False)
class Corpus(Migrated):
    """A model's scores for some items, with the reference that they are held to. `rba.load` makes one.

    Attributes:
        name: What reports call these items.
        reference: The groups, and each label's group shares in the training data if that was given.
        parts: Functions that load the scores, a shard each. All have the same labels and groups.
        notes: What the reader assumed or mended.
        schema: What the scores and their columns mean. Its thresholds are already taken off the scores.
        options: The options that the scores were read with.
        sampled: The weights are sampling weights and no counts, so that a row is one observation.
        source: The file that the scores came from, which no result may replace. No output holds it.

    Examples:
        >>> import rba
        >>> corpus = rba.load([0.9, 0.2], group=["woman", "man"], positive="yes")
        >>> corpus.reference.groups, corpus.score_kind
        (('man', 'woman'), 'probability')
    """

    name: str
    reference: Reference
    parts: Sequence[Callable[[], Part]]
    notes: tuple[str, ...] = ()
    schema: Schema = field(default_factory=Schema)
    options: ReadOptions | None = None
    sampled: bool = False
    source: str | None = None

    @property
    def score_kind(self) -> str:
        """What the raw scores were: "probability", "logit", "points" or "decision"."""
        return self.schema.score_kind

    @property
    def thresholds(self) -> Mapping[str, float]:
        """By label, the probability above which the deployed model says yes."""
        return self.schema.thresholds

    @property
    def positive(self) -> str | None:
        """The label that a binary score stands for."""
        return self.schema.positive

    @property
    def model(self) -> str | None:
        """The fingerprint of the model, if its scores name one."""
        return self.schema.model

    @property
    def blind(self) -> bool:
        """Whether items come with P(group) in place of a group."""
        return self.schema.blind

    @property
    def each_group(self) -> bool:
        """Whether each column of `reference.attributes` is held on its own."""
        return self.schema.each_group

    @property
    def rated(self) -> str | None:
        """The one label whose rates count: that of a binary score, or the one that was named."""
        return self.positive or (None if self.options is None else self.options.positive)

    def on_scale(self, scale: Scale) -> Corpus:
        """The same items with their points worth what they are on another scale, such as a rule's.

        Each split fits its own map from points to probabilities, and a rule fits only its own.
        """
        own = self.schema
        if own.points == scale.points and (own.points is None or own.thresholds == scale.thresholds):
            return self
        (cutoff, slope), (other_cutoff, other_slope) = _as_points(own), _as_points(scale)
        if cutoff != other_cutoff or own.positive != scale.positive or slope * other_slope < 0:
            raise InputError(
                f"{self.name}: was read with another score kind, decision threshold or direction than the "
                "scores that the rule is fitted on: load both with the same options"
            )
        parts = [partial(_stretched, load, other_slope / slope) for load in self.parts]
        return replace(self, parts=parts, schema=replace(own, **vars(scale.scale_for())))

    def __repr__(self) -> str:
        sizes = f"{len(self.reference.labels):,} labels, {len(self.reference.groups):,} groups"
        return f"<Corpus {self.name}: {sizes}, {len(self.parts):,} part(s)>"


def _as_points(scale: Scale) -> tuple[float, float]:
    """The cutoff and the slope. Logits are points that are worth 1 each, and probabilities have no cutoff."""
    if scale.points is not None:
        return scale.points[0], scale.slope
    cutoff = float(kinds.threshold_logits(scale.thresholds, [str(scale.positive)])[0])
    return cutoff if scale.score_kind == kinds.LOGIT else math.nan, scale.slope


def _stretched(load: Callable[[], Part], factor: float) -> Part:
    part = load()
    structure = copy.copy(part.structure)
    assert isinstance(structure, Choice)
    structure.scores = structure.scores * factor
    return replace(part, structure=structure)
