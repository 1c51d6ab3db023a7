"""The one bias-metric core: counts in, numbers out.

Tables have a row for each label and a column for each group. What is undefined is NaN.
"""

from rba.metrics.correlation import (
    alignment,
    attribute_given_target,
    conditional_entropy,
    magnitude,
    prevalence,
    prevalence_curve,
    target_given_attribute,
)
from rba.metrics.guesser import leakage
from rba.metrics.intervals import share_interval
from rba.metrics.shares import (
    amplification,
    correlation_sign,
    dataset_bias,
    deviation,
    group_to_label,
    label_amplification,
    label_to_group,
    multi_attribute_amplification,
    skew_summary,
    violation_rate,
    violations,
)
from rba.metrics.tables import accuracy, macro_f1, worst_group_accuracy

__all__ = [
    "accuracy",
    "alignment",
    "amplification",
    "attribute_given_target",
    "conditional_entropy",
    "correlation_sign",
    "dataset_bias",
    "deviation",
    "group_to_label",
    "label_amplification",
    "label_to_group",
    "leakage",
    "macro_f1",
    "magnitude",
    "multi_attribute_amplification",
    "prevalence",
    "prevalence_curve",
    "share_interval",
    "skew_summary",
    "target_given_attribute",
    "violation_rate",
    "violations",
    "worst_group_accuracy",
]
