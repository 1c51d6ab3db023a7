"""Small simulated audits, built from counts."""

import numpy as np

from rba.auditing import Tally, audit_tally
from rba.auditing.references import rebase
from rba.constraints.options import Constraints
from rba.core.counts import Counts
from rba.core.decisions import Decisions, Truth
from rba.core.reference import Reference

GROUPS = ("man", "woman")


def counts(rows, groups=GROUPS):
    return Counts(list(rows), groups, list(rows.values()))


def reference(rows, groups=GROUPS):
    return Reference.from_counts(counts(rows, groups))


def audit_counts(training, predicted, groups=GROUPS, *, positive=None, against="training", **constraints):
    tally = Tally.of_counts(counts(predicted, groups))
    held = rebase(tally, reference(training, groups), against)
    return audit_tally(tally, held, Constraints(**constraints), positive=positive, against=against)


def decisions(labels, groups):
    """Rows from names; None is no label or no group."""
    columns = []
    for column in (labels, groups):
        names = tuple(dict.fromkeys(name for name in column if name is not None))
        columns += [names, np.array([-1 if name is None else names.index(name) for name in column])]
    return Decisions(columns[0], columns[2], columns[1], columns[3])


def tally_rows(rows, **options):
    """`rows` maps (label, group, true label[, true group]) to a number of items."""
    label, group, true_label, *true_group = zip(
        *[row for row, n in rows.items() for _ in range(n)], strict=True
    )
    true = decisions(true_label, true_group[0] if true_group else [None] * len(label))
    return Tally.of(decisions(label, group), Truth(true, True, bool(true_group)), **options)


def entry(audit, label):
    return next(found for found in audit.labels if found["label"] == label)


def warnings(result):
    return {warning["code"]: warning["message"] for warning in result.warnings}
