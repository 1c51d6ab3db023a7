"""Tally and audit what the readers give: a table of predictions, a corpus of scores, or a rule's traffic."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rba.auditing.audit import audit_tally
from rba.auditing.references import rebase
from rba.auditing.results import Audit
from rba.auditing.selection import Scored, tally_above_median
from rba.auditing.tally import Tally
from rba.constraints.options import Constraints
from rba.core.arrays import Array, Ints
from rba.core.decisions import Decisions
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.reference import Reference
from rba.inputs.groups import with_groups
from rba.inputs.rows import open_predictions
from rba.rule import Rule
from rba.rule.decoding import decide
from rba.rule.predictions_file import read_outputs
from rba.structures.base import Smoothed, Structure
from rba.structures.chain import Chain
from rba.structures.choice import Choice

if TYPE_CHECKING:
    from rba.inputs.corpus import Corpus, Part
    from rba.inputs.options import ReadOptions
    from rba.inputs.reader import TableSource
    from rba.inputs.rows import PredictionRows

MOST_SCORES = 20_000_000
"""A median needs every score in memory. Past this many, the selection table has no scoring rates."""


# A table of predictions


def audit_predictions(
    batches: Iterable[PredictionRows],
    reference: Reference,
    constraints: Constraints,
    options: ReadOptions,
    *,
    seed: int = 0,
    against: str = "training",
    notes: Sequence[str] = (),
    labels: Sequence[str] = (),
) -> Audit:
    """Audit a table of predictions that is read with `options`. The reader may still add to `notes`.

    `labels` are listed even if they are never predicted.
    """
    facts: Json = {"sampled": options.weight is not None, "blind": "true group" if options.blind else None}
    tally, first = Tally(**facts), 0
    for rows in batches:
        tally += Tally.of(
            rows.decisions, rows.truth, rows.weights, first=first, counted=not rows.shares, **facts
        )
        first += len(rows.decisions)
    tally = tally.aligned(sorted({*tally.labels, *labels}), tally.groups)
    return audit_tally(
        tally,
        rebase(tally, reference, against),
        _as_read(constraints, options),
        seed=seed,
        positive=options.positive,
        notes=notes,
        against=against,
        columns=options.group,
    )


# A corpus of scores


def audit_corpus(
    corpus: Corpus,
    constraints: Constraints,
    *,
    seed: int = 0,
    against: str = "training",
    parts: Iterable[Part] | None = None,
    notes: Sequence[str] = (),
) -> Audit:
    """Audit each item's best output. `parts` replaces the corpus's own with a stream, which fills `notes`."""
    # Expected counts are only ever shown beside a reference.
    tally, scored = _decoded(corpus, parts, expected=against == "truth" or not corpus.reference.is_blank)
    return _audit_items(tally, tally, scored, corpus, constraints, seed, against, notes)


def audit_outputs(
    corpus: Corpus,
    outputs: Iterable[tuple[Part, Decisions]],
    constraints: Constraints,
    *,
    seed: int = 0,
    against: str = "training",
    notes: Sequence[str] = (),
) -> Audit:
    """Audit decisions made for the items of a corpus, beside the truth that the corpus holds."""
    model = _decoded(corpus)[0] if constraints.total else None
    tally, scored, first = Tally(), [], 0
    for part, decisions in outputs:
        tally += tally_decisions(part, decisions, sampled=corpus.sampled, first=first)
        first += len(part.structure)
        scored.append(_scored(part, decisions) if first <= MOST_SCORES else None)
    return _audit_items(tally, model, scored, corpus, constraints, seed, against, notes)


def rebase_corpus(corpus: Corpus, against: str) -> Corpus:
    """The corpus with another reference: see `rebase`."""
    if against == "training":
        return corpus
    return replace(corpus, reference=rebase(_decoded(corpus)[0], corpus.reference, against))


def group_columns(corpus: Corpus) -> tuple[str, ...]:
    """The names of the columns that hold the corpus's groups, where it has any."""
    return () if corpus.options is None else corpus.options.group or corpus.options.true_group


def as_measured(part: Part, decisions: Decisions) -> Decisions:
    """Blind decisions have no group of their own, and take the true one where that is given."""
    if _stand_in(part) != "true group" or part.truth is None:
        return decisions
    return replace(decisions, groups=part.truth.decisions.groups, group=part.truth.decisions.group)


def tally_decisions(
    part: Part, decisions: Decisions, item: Ints | None = None, *, sampled: bool, first: int = 0
) -> Tally:
    """`item` maps the rows to items where they are tokens, and `first` numbers the part's first item."""
    structure, weights, facts = part.structure, part.weights, _facts(part, sampled)
    if part.membership is not None and _stand_in(part) == "P(group)":
        given = np.zeros((len(decisions), len(decisions.labels)))
        given[decisions.pairs()] = 1
        names, facts["multi_label"] = (decisions.labels, structure.groups), decisions.multi_label
        return Tally.of_chances(names, given, part.membership, part.truth, weights, **facts)
    if weights is not None and item is not None:
        weights = weights[item]
    elif weights is not None and isinstance(structure, Chain):
        weights = np.repeat(weights, structure.lengths)
    return Tally.of(as_measured(part, decisions), part.truth, weights, first=first, **facts)


def tally_distribution(
    part: Part, structure: Structure, smoothed: Smoothed, *, sampled: bool, by_truth: bool
) -> Tally:
    """The expected counts of `structure`, the part's distribution, which was smoothed with its weights.

    With `by_truth` they are also counted by the true labels, where each item has a group of its own.
    """
    truth, weights, facts = part.truth, part.weights, _facts(part, sampled)
    by_truth &= truth is not None and truth.has_labels
    by_item = by_truth and structure.group_known and not isinstance(structure, Chain)
    if part.membership is None and not by_item:
        evidence = 1.0
        if sampled and weights is not None and weights.any():
            evidence = weights.sum() / (weights @ weights)
        return Tally.of_counts(smoothed.counts, smoothed.ungrouped, evidence, **facts)
    groups = structure.groups
    membership: Array = structure.item_groups() if part.membership is None else part.membership
    if _stand_in(part) == "true group" and truth is not None:
        groups, membership = truth.decisions.groups, truth.decisions.group
    return Tally.of_chances(
        (structure.labels, groups),
        structure.by_label(smoothed.probabilities),
        membership,
        truth if by_truth else None,
        weights,
        multi_label=structure.gives_sets,
        **facts,
    )


def _as_read(constraints: Constraints, options: ReadOptions | None) -> Constraints:
    """With the group columns and the strata that the items were read with."""
    if options is None:
        return constraints
    each_group, within = constraints.each_group or options.each_group, constraints.within or options.within
    return replace(constraints, each_group=each_group, within=within)


def _stand_in(part: Part) -> str | None:
    if part.membership is None:
        return None
    return "true group" if part.truth is not None and part.truth.has_groups else "P(group)"


def _facts(part: Part, sampled: bool) -> Json:
    return {"group_predicted": not part.structure.group_known, "sampled": sampled, "blind": _stand_in(part)}


def _decoded(
    corpus: Corpus, parts: Iterable[Part] | None = None, *, expected: bool = False
) -> tuple[Tally, list[Scored | None]]:
    total, scored, first, sampled = Tally(), [], 0, corpus.sampled
    for part in (load() for load in corpus.parts) if parts is None else parts:
        output = part.structure.decode()
        total += tally_decisions(part, output.decisions, output.item, sampled=sampled, first=first)
        first += len(output.scores)
        scored.append(_scored(part, output.decisions) if first <= MOST_SCORES else None)
        # A decoder gives only its best outputs, and so no distribution.
        if expected and part.structure.enumerates:
            structure = part.structure if part.marginals is None else part.marginals
            smoothed = structure.smooth(weight=part.weights)
            spread = tally_distribution(part, structure, smoothed, sampled=sampled, by_truth=False)
            total = total.with_expected(spread.counts())
    return total, scored


def _scored(part: Part, decisions: Decisions) -> Scored | None:
    """What scoring rates need of a part, if it is a yes or no on items whose groups are known."""
    structure = part.structure
    if (
        not isinstance(structure, Choice)
        or structure.scores.shape[1:] != (2,)
        or _stand_in(part) == "P(group)"
    ):
        return None
    rows = replace(as_measured(part, decisions), labels=structure.labels, label=np.zeros(0, np.int8))
    return Scored(rows, structure.scores[:, 1] - structure.scores[:, 0], part.weights)


def _audit_items(
    tally: Tally,
    model: Tally | None,
    scored: list[Scored | None],
    corpus: Corpus,
    constraints: Constraints,
    seed: int,
    against: str,
    notes: Sequence[str],
) -> Audit:
    return audit_tally(
        tally,
        rebase(tally, corpus.reference, against),
        _as_read(constraints, corpus.options),
        seed=seed,
        positive=corpus.rated,
        notes=[*corpus.notes, *notes],
        against=against,
        columns=group_columns(corpus),
        model=model,
        scoring=None if not scored or None in scored else tally_above_median([*filter(None, scored)]),
    )


# A rule's traffic, by the requirements and the reference that the rule holds


def rule_reference(rule: Rule) -> Reference:
    """A rule of version 1, which has none, is refused."""
    rule.constraints  # noqa: B018
    assert rule.reference is not None
    return rule.reference


def audit_traffic(
    rule: Rule, predictions: TableSource, options: ReadOptions, *, seed: int, against: str
) -> Audit:
    """Audit a table of decisions. `options` may rename its columns."""
    constraints, notes = _terms(rule, weighted=options.weight is not None)
    if options.positive not in (None, constraints.positive):
        raise InputError("the rule holds its own positive label: leave it out")
    options = replace(
        options,
        group=options.group or rule.group_columns,
        id=options.id or rule.id_column,
        multi_label=rule.multi_label,
        each_group=constraints.each_group,
        blind=rule.blind,
        partial_groups=True,
    )
    options = rule.grouping(options)
    reference, batches = open_predictions(predictions, rule_reference(rule), options, notes)
    return audit_predictions(
        batches, reference, constraints, options, seed=seed, against=against, notes=notes, labels=rule.labels
    )


def audit_scores(
    rule: Rule, corpus: Corpus, predictions: TableSource | None, *, seed: int, against: str
) -> Audit:
    """Audit decisions for the items of a corpus, beside its truth. Without `predictions`, the rule's own."""
    (constraints, notes), reference = _terms(rule, weighted=corpus.sampled), rule_reference(rule)
    corpus = corpus.on_scale(rule)
    if dict(corpus.thresholds) != dict(rule.thresholds):
        raise InputError("the items were read with another decision threshold than the rule's: use the same")
    if constraints.each_group or rule.within:
        reference = with_groups(reference, corpus.reference.groups)
    corpus = replace(corpus, reference=reference)

    def outputs() -> Iterator[tuple[Part, Decisions]]:
        if predictions is not None:
            assert corpus.options is not None
            yield from ((part, rows) for part, rows, _ in read_outputs(predictions, corpus, corpus.options))
            return
        first = 0
        for load in corpus.parts:
            part = load()
            yield part, decide(rule, part, first).output.decisions
            first += len(part.structure)

    return audit_outputs(corpus, outputs(), constraints, seed=seed, against=against, notes=notes)


def _terms(rule: Rule, *, weighted: bool) -> tuple[Constraints, list[str]]:
    constraints, notes = rule.constraints, []
    if constraints.total:
        notes.append("The rule's totals were numbers of the items that it was fitted on, and are not audited")
    if rule.fitted.get("weighted") and not weighted:
        notes.append("The rule was fitted with weights, and here each item counts once: see --weight")
    if rule.mode == "distribution":
        notes.append("The rule was fitted for expected counts, and these are decisions")
    return replace(constraints, total=()), notes
