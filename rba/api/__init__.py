"""The public functions. The commands call them, and their options have the same names."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rba.api.labels import Labels
from rba.api.options import Kind, without_none
from rba.api.scores import Continuous, Rankings
from rba.auditing import Audit, Bias, table_bias
from rba.core import defaults
from rba.core.errors import InputError, require_seed
from rba.core.json_values import Json
from rba.inputs.corpus import Corpus
from rba.inputs.options import ReadOptions
from rba.inputs.reader import read_table
from rba.rule import Rule
from rba.structures import Structure

if TYPE_CHECKING:
    from rba.calibration.result import Calibration
    from rba.calibration.sweep import Sweep


def calibrate(
    scores: Any,
    reference: Any = None,
    *,
    group: Any = None,
    require: Mapping[str, float] | None = None,
    margin: float | None = None,
    holdout: Any = None,
    continuous: bool = False,
    query: Any = None,
    top: int | None = None,
    **options: Any,
) -> Calibration:
    """Decide again from a model's scores so that the requirements hold, and fit a rule for new items.

    Of all the ways to meet the requirements, it takes the one that loses the least score in total.

    Args:
        scores: A corpus from `load`, or anything that `load` takes: a file, a data frame or an array.
        reference: The training data, in any form that `load` takes. Only `margin` and `floor` need it.
        group: The column that holds each item's group, or the groups themselves.
        require: A limit for each requirement, as in `{"impact": 0.8}`. Only those named are required.
        margin: How far a group's share of a label may lie from its share in the reference. Without
            `require` it is 0.05; beside `require` it adds that limit.
        holdout: Other items, on which the rule is measured.
        continuous: The scores are numbers that are used as they are, such as prices. The requirement is then
            `ks` or `mean`, and `true_label` holds the true values.
        query: For rankings, the column that holds each candidate's query, or the queries themselves. The
            requirement is then `exposure`, `true_label` holds the true relevance, and a `reference` gives
            each group's target share, as in `{"f": 0.5, "m": 0.5}`.
        top: For rankings, how many candidates each query shows.
        **options: Any other option of `rba calibrate`, spelled with underscores, such as `positive="yes"`,
            `aim="edge"` or `confidence=0.95`; and any keyword of `load`. `total` is "keep", or maps each
            label to a number, a pair (least, most) or "keep". `labels` lists the only labels to check.
            `progress` is called with a few words on each stage.

    Returns:
        The new predictions, the audits before and after, the cost, and the rule. Requirements that cannot be
        met raise nothing: look at its `feasible` and `faults`.

    Raises:
        InputError: The input is bad, or no label can be checked.

    Examples:
        >>> from rba.examples import income
        >>> result = calibrate(income("dev"), require={"parity": 0.02})
        >>> result.before.passed, result.after.passed
        (False, True)
    """
    options = without_none(
        options, reference=reference, group=group, require=require, margin=margin, query=query, top=top
    )
    return _kind(continuous, options).calibrate(scores, holdout, options)


def sweep(
    scores: Any,
    reference: Any = None,
    *,
    group: Any = None,
    require: Mapping[str, Any] | None = None,
    margins: Sequence[float] | None = None,
    holdout: Any = None,
    continuous: bool = False,
    query: Any = None,
    top: int | None = None,
    **options: Any,
) -> Sweep:
    """Calibrate at several limits, to see what a stricter one gains and costs.

    Args:
        scores: As for `calibrate`.
        reference: As for `calibrate`.
        group: As for `calibrate`.
        require: The requirements. One may have a list of limits to try, as in `{"impact": [0.8, 0.9]}`.
            Without a list or `margins`, the first one is tried at some usual limits and its own.
        margins: The margins to try.
        holdout: Other items, on which each limit's rule is measured.
        continuous: As for `calibrate`.
        query: As for `calibrate`.
        top: As for `calibrate`.
        **options: The other options of `calibrate`. The time limit is for each run.

    Returns:
        The figures of each run, from the loosest limit to the strictest.

    Examples:
        >>> from rba.examples import census
        >>> [run["after"]["violations"] for run in sweep(census("dev"), margins=[0.1, 0.05]).runs]
        [0, 0]
    """
    from rba.calibration.sweep import limits_to_try

    for name in ("margin", "mode", "check", "confidence", "min_probability"):
        if name in options:
            raise InputError(f"a sweep takes no {name}=: leave it out, or use calibrate")
    swept, limits, require = limits_to_try(require, margins)
    options = without_none(options, reference=reference, group=group, require=require, query=query, top=top)
    return _kind(continuous, options).sweep(scores, holdout, options, swept, limits)


def verify(predictions: Any, scores: Any, reference: Any = None, **options: Any) -> Json:
    """Check predictions with OR-Tools, independently of the solver, as `rba check` does.

    Args:
        predictions: A file or table with an id, labels and a group for each item.
        scores: The scores that they were made from, as for `calibrate`.
        reference: As for `calibrate`.
        **options: The requirements, and the other options that `calibrate` was given.

    Returns:
        The verdict, as the JSON of `rba check`: whether the predictions are `feasible`, the score that they
        lose, and a bound on what any answer must lose.
    """
    options = without_none(options, reference=reference)
    return _kind(options.pop("continuous", False), options).verify(predictions, scores, options)


def audit(
    predictions: Any = None,
    reference: Any = None,
    *,
    scores: Any = None,
    group: Any = None,
    require: Mapping[str, float] | None = None,
    margin: float | None = None,
    rule: Rule | None = None,
    continuous: bool = False,
    query: Any = None,
    top: int | None = None,
    against: str | None = None,
    seed: int = defaults.SEED,
    **options: Any,
) -> Audit:
    """Measure whether decisions meet requirements, or are more skewed than the training data.

    Args:
        predictions: The predicted labels, or a table or file of them. A corpus or structure stands for the
            model's own best outputs.
        reference: The training data, in any form that `load` takes.
        scores: The model's scores, as for `calibrate`. Alone they are decoded. Beside `predictions` they
            supply the items' true labels and weights, matched by id.
        group: The column that holds each item's group, or the groups themselves.
        require: A limit for each requirement, as in `{"impact": 0.8}`.
        margin: How far a group's share of a label may lie from its share in the reference.
        rule: Audit by this rule's requirements and reference. Scores are then decided by the rule.
        continuous: As for `calibrate`.
        query: As for `calibrate`.
        top: As for `calibrate`.
        against: Compare with the reference as it is (the default), "reweighted" to these items' mix of
            groups, or with their own "truth".
        seed: The seed of the resampled intervals.
        **options: Any other option of `rba audit`, spelled with underscores. `true_label`, `true_group` and
            `weight` may name a column or hold the values.

    Returns:
        The findings. Its `passed` is None where a requirement could not be checked.

    Raises:
        InputError: The input is bad, or an impact ratio passes for the positive label alone and neither
            `favorable` nor `adverse` says which label is the good one.

    Examples:
        >>> decided, sex = ["yes", "no", "no", "no"] * 50, ["m", "m", "f", "f"] * 50
        >>> audit(decided, group=sex, positive="yes", require={"parity": 0.1}).requirements[0]["value"]
        0.5
    """
    require_seed(seed)
    if scores is None and isinstance(predictions, Corpus | Structure):
        scores, predictions = predictions, None
    if scores is None and predictions is None:
        raise InputError("there is nothing to audit: pass predictions or scores")
    options = without_none(
        options,
        reference=reference,
        group=group,
        require=require,
        margin=margin,
        query=query,
        top=top,
        against=against,
    )
    return _kind(continuous, options, rule).audit(scores, predictions, rule, seed, options)


def bias(
    table: Any,
    *,
    target: str,
    attribute: str | Sequence[str],
    threshold: float = defaults.BIAS_THRESHOLD,
    count: str | None = None,
    bins: int | Sequence[float] | Mapping[str, int | Sequence[float]] | None = None,
    base: float = math.e,
    smoothing: float = 0.0,
    missing: Any = (),
    header: Sequence[str] | None = None,
) -> Bias:
    """Measure how strongly, and how widely, attributes are tied to a target in a table.

    Args:
        table: A data frame or a file.
        target: The column that a model would predict.
        attribute: A column, or several, to measure each and their intersection.
        threshold: The magnitude (a KL divergence) above which a value counts as biased.
        count: The column that says how many items each row stands for.
        bins: For numeric attributes, a number of bands or their edges; or either for each column.
        base: The base of the logarithm: e for nats, 2 for bits.
        smoothing: A number added to each count, so that no magnitude is infinite.
        missing: A text, or several, that means an empty cell.
        header: The names of the columns, for a file without a header row.

    Returns:
        Each value's magnitude, and the prevalence: the share of items whose value is biased.

    Examples:
        >>> table = {"job": ["cook", "cook", "pilot", "pilot"], "sex": ["f", "m", "f", "m"]}
        >>> bias(table, target="job", attribute="sex").prevalence
        0.0
    """
    return table_bias(
        read_table(table, header=header, expect=[target]),
        target=target,
        attributes=[attribute] if isinstance(attribute, str) else list(attribute),
        count=count,
        bins=bins,
        threshold=threshold,
        base=base,
        smoothing=smoothing,
        missing=ReadOptions(missing=missing).missing,
    )


def _kind(continuous: bool, options: Json, rule: Rule | None = None) -> Kind:
    ranked = "query" in options or "top" in options or bool(rule and rule.top)
    if ranked and continuous:
        raise InputError("rankings do not work with --continuous: leave that out")
    if ranked:
        return Rankings()
    return Continuous() if continuous or (rule and rule.continuous) else Labels()
