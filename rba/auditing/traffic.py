"""Audit a rule's traffic by the requirements and the reference that the rule holds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rba.auditing.results import Audit
from rba.auditing.sources import audit_outputs, audit_predictions
from rba.constraints.options import Constraints
from rba.core.decisions import Decisions
from rba.core.errors import InputError
from rba.core.reference import Reference
from rba.inputs.groups import with_groups
from rba.inputs.rows import open_predictions
from rba.rule import Rule
from rba.rule.decoding import decide
from rba.rule.predictions_file import read_outputs

if TYPE_CHECKING:
    from rba.inputs.corpus import Corpus, Part
    from rba.inputs.options import ReadOptions
    from rba.inputs.reader import TableSource


def reference_of(rule: Rule) -> Reference:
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
    )
    options = rule.grouping(options)
    reference, batches = open_predictions(predictions, reference_of(rule), options, notes)
    return audit_predictions(
        batches, reference, constraints, options, seed=seed, against=against, notes=notes, labels=rule.labels
    )


def audit_scores(
    rule: Rule, corpus: Corpus, predictions: TableSource | None, *, seed: int, against: str
) -> Audit:
    """Audit decisions for the items of a corpus, beside its truth. Without `predictions`, the rule's own."""
    (constraints, notes), reference = _terms(rule, weighted=corpus.sampled), reference_of(rule)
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


def refuse_beside_rule(given: Sequence[str]) -> None:
    if given:
        raise InputError(f"the rule holds its own requirements and reference: leave out {given[0]}")


def _terms(rule: Rule, *, weighted: bool) -> tuple[Constraints, list[str]]:
    constraints, notes = rule.constraints, []
    if constraints.total:
        notes.append("The rule's totals were numbers of the items that it was fitted on, and are not audited")
    if rule.fitted.get("weighted") and not weighted:
        notes.append("The rule was fitted with weights, and here each item counts once: see --weight")
    if rule.mode == "distribution":
        notes.append("The rule was fitted for expected counts, and these are decisions")
    return replace(constraints, total=()), notes
