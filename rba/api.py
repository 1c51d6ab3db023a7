"""The commands as functions. Options have the names and defaults that they have on the command line."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from rba.auditing import Audit, Bias, audit_corpus, audit_predictions, table_bias, traffic
from rba.constraints.options import Constraints
from rba.core.errors import InputError, require_seed
from rba.core.names import lookup, spell
from rba.core.reference import Reference
from rba.inputs.columns import is_table, label_values, with_columns
from rba.inputs.corpus import Corpus
from rba.inputs.groups import with_groups
from rba.inputs.loading import load, reference_of
from rba.inputs.options import ReadOptions
from rba.inputs.reading import read_table
from rba.inputs.rows import open_predictions
from rba.rule import Rule
from rba.rule.predictions import Predictions
from rba.structures import Structure

if TYPE_CHECKING:
    from rba.calibration.result import Calibration
    from rba.calibration.sweeping import Sweep

Against: TypeAlias = Literal["training", "reweighted", "truth"]
Totals: TypeAlias = Mapping[Any, float | tuple[float, float] | str] | Literal["keep"]

MARGINS = (0.2, 0.1, 0.05, 0.02, 0.01)


def calibrate(
    scores: Corpus | Structure | Any,
    reference: Any = None,
    *,
    group: Any = None,
    weight: Any = None,
    each_group: bool = False,
    blind: bool = False,
    positive: Any = None,
    margin: float | None = None,
    require: Mapping[str, float] | None = None,
    total: Totals | None = None,
    min_count: int = 50,
    min_predicted: int = 10,
    min_keep: float = 0.5,
    max_growth: float = 2.0,
    min_group: int = 30,
    adverse: Any = None,
    no_amplification: bool = False,
    labels: Sequence[Any] | None = None,
    against: Against = "training",
    holdout: Corpus | Structure | Any = None,
    mode: Literal["decision", "distribution"] = "decision",
    objective: Literal["likelihood", "accuracy"] | None = None,
    solver: Literal["dual", "subgradient"] = "dual",
    time_limit: float = 60.0,
    seed: int = 0,
    check: bool = False,
    confidence: float | None = None,
    scheduler: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Calibration:
    """Give each item the output that loses the least score in total, while what is required holds.

    By default every group's share of each checked label must lie within `margin` of its share in the
    reference. Whatever is required, at least `min_keep` of a checked label's predictions remain.

    scores, reference, group, weight, each_group, blind: a corpus from `load`, or what `load` takes.
    require: a limit for some of shares, floor, parity, impact, opportunity and odds, as in
        `{"parity": 0.02}`. Then only those are required, and an explicit `margin` adds shares.
    total: "keep", or for each label a number of items, a pair (least, most) or "keep".
    positive: the one label whose rates are held. adverse: a label that it is a harm to get.
    min_group: the items that a group needs for its rates to be checked.
    max_growth: how many times its items of each group an unchecked label may end with.
    objective: sum log-probabilities ("likelihood") or probabilities ("accuracy", the default for rates).
    min_count, min_predicted: the training examples and the predictions that a label needs to be checked.
    no_amplification: an over-represented group's share may not rise at all.
    labels: check only these.
    against: the reference as it is, "reweighted" to these items' mix of groups, or their own "truth".
    holdout: other items, on which the rule is measured.
    mode: "distribution" constrains expected counts, and gives adjusted probabilities.
    check: verify the answer with OR-Tools.
    confidence: aim the rule so far inside that new items' population meets the requirements; see `certified`.
    scheduler: the address of a Dask scheduler, for a corpus in shards.
    progress: called with a few words on each stage.

    Constraints that cannot be met raise nothing: look at `feasible` and `faults`. Bad input, or having no
    label to check, raises `InputError`.
    """
    from rba.calibration.posing import Settings
    from rba.calibration.run import run

    corpus = _corpus(scores, reference, each_group, positive, group=group, weight=weight, blind=blind)
    constraints = Constraints(
        each_group=each_group,
        positive=positive,
        margin=margin,
        require=require,
        total=total,
        adverse=adverse,
        min_group=min_group,
        min_count=min_count,
        min_predicted=min_predicted,
        min_keep=min_keep,
        max_growth=max_growth,
        no_amplification=no_amplification,
        labels=_spelled(labels, corpus.reference),
    )
    settings = Settings(
        mode=mode,
        objective=objective,
        solver=solver,
        time_limit=time_limit,
        seed=seed,
        scheduler=scheduler,
        against=against,
        check=check,
        confidence=confidence,
        progress=progress,
    )
    return run(corpus, constraints, settings, _holdout(holdout, corpus, each_group))


def sweep(
    scores: Corpus | Structure | Any,
    reference: Any = None,
    *,
    group: Any = None,
    weight: Any = None,
    each_group: bool = False,
    blind: bool = False,
    positive: Any = None,
    margins: Sequence[float] = MARGINS,
    require: Mapping[str, float] | None = None,
    total: Totals | None = None,
    min_count: int = 50,
    min_predicted: int = 10,
    min_keep: float = 0.5,
    max_growth: float = 2.0,
    min_group: int = 30,
    adverse: Any = None,
    no_amplification: bool = False,
    labels: Sequence[Any] | None = None,
    against: Against = "training",
    holdout: Corpus | Structure | Any = None,
    objective: Literal["likelihood", "accuracy"] | None = None,
    solver: Literal["dual", "subgradient"] = "dual",
    time_limit: float = 60.0,
    seed: int = 0,
    scheduler: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Sweep:
    """`calibrate` at several limits, to see what a stricter one gains and costs. The time limit is for each.

    The limit that varies is the margin; or, with `require` and without `margins`, the first requirement's.
    """
    from rba.calibration.posing import Settings
    from rba.calibration.sweeping import limits_to_try, run_sweep

    corpus = _corpus(scores, reference, each_group, positive, group=group, weight=weight, blind=blind)
    constraints = Constraints(
        each_group=each_group,
        positive=positive,
        require=require,
        total=total,
        adverse=adverse,
        min_group=min_group,
        min_count=min_count,
        min_predicted=min_predicted,
        min_keep=min_keep,
        max_growth=max_growth,
        no_amplification=no_amplification,
        labels=_spelled(labels, corpus.reference),
    )
    settings = Settings(
        objective=objective,
        solver=solver,
        time_limit=time_limit,
        seed=seed,
        scheduler=scheduler,
        against=against,
        progress=progress,
    )
    first = next(iter(dict(require or {})), None)
    swept, limits = limits_to_try(constraints, None if margins is MARGINS else margins, first)
    return run_sweep(corpus, swept, limits, constraints, settings, _holdout(holdout, corpus, each_group))


def audit(
    predictions: Corpus | Structure | Predictions | Any,
    reference: Any = None,
    *,
    group: Any = None,
    true_label: Any = None,
    true_group: Any = None,
    weight: Any = None,
    each_group: bool = False,
    blind: bool = False,
    rule: Rule | None = None,
    missing: Any = (),
    label: str | None = None,
    prediction: str | None = None,
    multi_label: bool = False,
    positive: Any = None,
    margin: float | None = None,
    require: Mapping[str, float] | None = None,
    total: Totals | None = None,
    min_count: int = 50,
    min_predicted: int = 10,
    min_group: int = 30,
    adverse: Any = None,
    no_amplification: bool = False,
    labels: Sequence[Any] | None = None,
    against: Against = "training",
    seed: int = 0,
) -> Audit:
    """Measure whether predictions meet `require`, or by default have the reference's group shares.

    predictions: the predicted labels, a table of them, or a corpus or structure, which is then decoded.
    reference, group, true_label, true_group, weight, each_group, blind, missing, label: as for `load`.
    prediction: the column of predicted labels, if `label` is that of the true ones.
    rule: audit by its requirements and its reference. A corpus is then decoded by the rule.

    The other options are those of `calibrate`. If a requirement cannot be checked, `passed` is None.
    """
    require_seed(seed)
    columns = {"group": group, "true_label": true_label, "true_group": true_group, "weight": weight}
    notes: list[str] = []

    def constraints(target: Reference) -> Constraints:
        return Constraints(
            margin=margin,
            require=require,
            total=total,
            adverse=adverse,
            min_group=min_group,
            min_count=min_count,
            min_predicted=min_predicted,
            no_amplification=no_amplification,
            labels=_spelled(labels, target),
            each_group=each_group,
        )

    if rule is not None:
        asked, usual = constraints(traffic.reference_of(rule)).to_dict(), Constraints().to_dict()
        stated = ["margin"] * (margin is not None) + ["reference"] * (reference is not None)
        traffic.refuse_beside_rule(
            [*stated, *(name for name in asked if name != "margin" and asked[name] != usual[name])]
        )
        reference = None if isinstance(predictions, Corpus) else rule.reference

    if isinstance(predictions, Corpus | Structure):
        if prediction is not None or multi_label:
            raise InputError("prediction= and multi_label= describe a table of predictions: leave them out")
        reading = {"missing": missing} if missing != () else {}
        corpus = _corpus(predictions, reference, each_group, label=label, blind=blind, **columns, **reading)
        if rule is not None:
            return traffic.audit_scores(rule, corpus, None, seed=seed, against=against)
        corpus = corpus if positive is None else replace(corpus, positive=spell(positive))
        return audit_corpus(corpus, constraints(corpus.reference), seed=seed, against=against)
    if isinstance(predictions, Predictions):
        columns["group"] = predictions.groups if group is None else group
        predictions = predictions.labels
    options = ReadOptions(
        label=label,
        prediction=prediction,
        multi_label=multi_label,
        positive=positive,
        each_group=each_group,
        blind=blind,
        missing=missing,
    )
    table = predictions if is_table(predictions) else {"label": label_values(predictions, None)}
    columns["true_label"] = label_values(true_label, None)
    table, options = with_columns(table, options, **columns)
    if rule is not None:
        return traffic.audit_traffic(rule, table, options, seed=seed, against=against)
    named = replace(options, weight=weight if isinstance(weight, str) else None)
    target, batches = open_predictions(table, reference_of(reference, named, None, notes), options, notes)
    return audit_predictions(
        batches,
        target,
        constraints(target),
        options,
        seed=seed,
        against=against,
        notes=notes,
    )


def bias(
    table: Any,
    *,
    target: str,
    attribute: str | Sequence[str],
    threshold: float = 0.1,
    count: str | None = None,
    bins: int | Sequence[float] | Mapping[str, int | Sequence[float]] | None = None,
    base: float = math.e,
    smoothing: float = 0.0,
    missing: Any = (),
) -> Bias:
    """Measure how strongly, and how widely, attributes are tied to a target in a data frame or file.

    attribute: a column, or several to measure each and their intersection.
    threshold: the magnitude (a KL divergence, to the `base`) above which a value is biased.
    count: the column that says how many items a row stands for.
    bins: for numeric attributes, a number of bins or their edges; or either by column.
    smoothing: added to each cell, so that no magnitude is infinite.
    missing: a text, or several, that means an empty cell.
    """
    return table_bias(
        read_table(table, expect=[target]),
        target=target,
        attributes=[attribute] if isinstance(attribute, str) else list(attribute),
        count=count,
        bins=bins,
        threshold=threshold,
        base=base,
        smoothing=smoothing,
        missing=ReadOptions(missing=missing).missing,
    )


def _corpus(scores: Any, reference: Any, each_group: bool, positive: Any = None, **reading: Any) -> Corpus:
    if not isinstance(scores, Corpus):
        # A table may hold one score for the positive label. Among several it only says whose rates count.
        binary = not isinstance(scores, Structure) and (is_table(scores) or np.ndim(scores) == 1)
        return load(
            scores, reference, each_group=each_group, positive=positive if binary else None, **reading
        )
    if reading.pop("blind") and not scores.blind:
        raise InputError("blind changes how the items are read: give blind=True to rba.load")
    if reference is not None or any(value is not None for value in reading.values()):
        raise InputError("a corpus holds its own reference, groups, weights and truth: give them to rba.load")
    return scores


def _holdout(given: Any, corpus: Corpus, each_group: bool) -> Corpus | None:
    """Held-out items over the same reference. A table is read as the corpus was."""
    from rba.inputs.folder import read_corpus

    if given is None:
        return None
    if is_table(given) and corpus.options is not None:
        given = read_corpus(corpus.reference, given, corpus.options)
    elif is_table(given) or isinstance(given, Structure):
        given = load(given, corpus.reference, each_group=corpus.each_group)
    elif not isinstance(given, Corpus):
        raise InputError("held-out scores need their groups too: pass holdout=rba.load(...)")
    # Where each column is held on its own, other items may bring intersections of their own.
    alone = each_group or corpus.each_group
    reference = with_groups(corpus.reference, given.reference.groups) if alone else corpus.reference
    return replace(given, reference=reference, name="holdout" if given.name == corpus.name else given.name)


def _spelled(labels: Sequence[Any] | None, reference: Reference) -> tuple[str, ...] | None:
    if labels is None:
        return None
    if isinstance(labels, str):
        raise InputError(f"labels must be a list of names, such as [{labels!r}]")
    found = lookup(labels, reference.labels).tolist()
    return tuple(spell(name) if i < 0 else reference.labels[i] for name, i in zip(labels, found, strict=True))
