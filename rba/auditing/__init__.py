"""Audits of predictions and measurements of a table's bias: counts in, a result with its verdict out."""

from rba.auditing.audit import audit_tally
from rba.auditing.bias import measure_bias, table_bias
from rba.auditing.findings import Finding
from rba.auditing.results import Audit, Bias
from rba.auditing.sources import audit_corpus, audit_outputs, audit_predictions, rebase_corpus
from rba.auditing.tally import Tally

__all__ = [
    "Audit",
    "Bias",
    "Finding",
    "Tally",
    "audit_corpus",
    "audit_outputs",
    "audit_predictions",
    "audit_tally",
    "measure_bias",
    "rebase_corpus",
    "table_bias",
]
