"""Audit what the readers give: a table of predictions, or scores decoded without constraints."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rba.auditing.results import Audit
from rba.auditing.tally import Tally
from rba.metrics.band import Constraints
from rba.metrics.reference import Reference

if TYPE_CHECKING:
    from rba.corpus import Corpus, Part
    from rba.io.rows import Predictions


def audit_predictions(
    batches: Iterable[Predictions],
    reference: Reference,
    constraints: Constraints,
    *,
    seed: int = 0,
    against: str = "training",
    positive: str | None = None,
    notes: Sequence[str] = (),
) -> Audit:
    """Audit a table of predictions. `notes` is read last, as the reader may still add to it."""
    tally = Tally()
    for batch in batches:
        tally.add_predictions(batch)
    reference = tally.rebase(reference, against)
    return tally.audit(reference, constraints, seed=seed, positive=positive, notes=notes, against=against)


def audit_corpus(
    corpus: Corpus,
    constraints: Constraints,
    *,
    seed: int = 0,
    against: str = "training",
    parts: Iterable[Part] | None = None,
) -> Audit:
    """Audit each item's best output, a part at a time. `parts` replaces the corpus's own with a stream."""
    tally = _tally((load() for load in corpus.parts) if parts is None else parts, expected=True)
    reference = tally.rebase(corpus.reference, against)
    return tally.audit(
        reference, constraints, seed=seed, positive=corpus.positive, notes=corpus.notes, against=against
    )


def rebase_corpus(corpus: Corpus, against: str) -> Corpus:
    """The corpus with another reference: see `Tally.rebase`."""
    if against == "training":
        return corpus
    tally = _tally((load() for load in corpus.parts), expected=False)
    return replace(corpus, reference=tally.rebase(corpus.reference, against))


def _tally(parts: Iterable[Part], *, expected: bool) -> Tally:
    tally = None
    for part in parts:
        structure = part.structure
        tally = tally or Tally(group_predicted=not structure.group_known)
        tally.add(structure.decode().decisions, part.truth)
        if expected and structure.enumerates:
            distribution = structure if part.marginals is None else part.marginals
            tally.add_expected(distribution.smooth().counts)
    return tally or Tally()
