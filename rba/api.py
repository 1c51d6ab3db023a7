"""The public functions. The commands call them, and their options have the same names."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.auditing import Audit, Bias, audit_corpus, audit_outputs, audit_predictions, table_bias
from rba.auditing.sources import audit_scores, audit_traffic, rule_reference
from rba.constraints.families import FAMILIES
from rba.constraints.findings import refuse_guess
from rba.constraints.options import Constraints
from rba.core import defaults
from rba.core.errors import InputError, require_seed
from rba.core.json_values import Json
from rba.core.names import lookup, spell
from rba.core.reference import Reference
from rba.inputs import continuous as continuous_input
from rba.inputs.arguments import is_table, label_list, label_values, with_columns
from rba.inputs.continuous import ScoredItems
from rba.inputs.corpus import Corpus
from rba.inputs.groups import with_groups
from rba.inputs.loader import load, load_holdout, reference_of
from rba.inputs.options import ReadOptions
from rba.inputs.reader import is_path, read_table
from rba.inputs.rows import open_predictions
from rba.inputs.score_arrays import holds_chains
from rba.inputs.splits import stream_corpus
from rba.rule import Rule
from rba.rule.predictions import Predictions
from rba.rule.predictions_file import read_outputs
from rba.structures import Structure
from rba.structures.base import Output

if TYPE_CHECKING:
    from rba.calibration.job import Settings
    from rba.calibration.result import Calibration
    from rba.calibration.sweep import Sweep

_ALSO_READ = ("each_group", "positive", "labels")
"""Options that say what is required, and also how the input is read."""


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

    Example:
        >>> from rba.examples import income
        >>> result = calibrate(income("dev"), require={"parity": 0.02})
        >>> result.before.passed, result.after.passed
        (False, True)
    """
    from rba.calibration.continuous import calibrate_scores
    from rba.calibration.run import run

    options |= {"group": group, "require": require, "margin": margin}
    if ranking := _of_rankings(query, top, continuous):
        return _calibrate_ranking(scores, holdout, options | ranking | {"reference": reference}, [require])[0]
    if continuous:
        return calibrate_scores(*_continuous(scores, holdout, options | {"reference": reference}))
    return run(*_run(scores, reference, holdout, options))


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

    Example:
        >>> from rba.examples import census
        >>> [run["after"]["violations"] for run in sweep(census("dev"), margins=[0.1, 0.05]).runs]
        [0, 0]
    """
    from rba.calibration.continuous import calibrate_scores
    from rba.calibration.sweep import limits_to_try, run_sweep, sweep_of

    if unused := [
        name for name in ("margin", "mode", "check", "confidence", "min_probability") if name in options
    ]:
        raise InputError(f"a sweep takes no {unused[0]}=: leave it out, or use calibrate")
    swept, limits, require = limits_to_try(require, margins)
    options |= {"group": group, "require": require}
    if ranking := _of_rankings(query, top, continuous):
        options |= ranking | {"reference": reference, "margins": margins}
        required = [require | {swept: limit} for limit in sorted(set(limits), reverse=True)]
        return sweep_of(_calibrate_ranking(scores, holdout, options, required), swept)
    if continuous:
        items, asked, *rest = _continuous(
            scores, holdout, options | {"reference": reference, "margins": margins}
        )
        each = [
            replace(asked, require=require | {swept: limit}) for limit in sorted(set(limits), reverse=True)
        ]
        return sweep_of([calibrate_scores(items, at, *rest) for at in each], swept)
    corpus, constraints, settings, other = _run(scores, reference, holdout, options)
    return run_sweep(corpus, swept, limits, constraints, settings, other)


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
    from rba.calibration.job import Job
    from rba.check import check

    if ranking := _of_rankings(options.pop("query", None), options.pop("top", None), False):
        return _verify_ranking(predictions, scores, options | ranking | {"reference": reference})
    corpus, constraints, settings, _ = _run(scores, reference, None, options)
    job = Job(corpus, constraints, settings, None)
    outputs = read_outputs(predictions, job.corpus, corpus.options or ReadOptions())

    def answer(structure: Structure, number: int) -> Output:
        _, decisions, choice = next(outputs)
        # A file has no scores to trust: the checker looks them up.
        return Output(np.full(len(structure), np.nan), decisions, choice)

    verdict = check(
        job.loaders,
        job.corpus.reference,
        job.constraints,
        answer,
        time_limit=settings.time_limit,
        seed=settings.seed,
        progress=settings.tell,
    )
    return {**verdict.to_dict(), "notes": list(corpus.notes)}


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
    against: str = "training",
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
        against: Compare with the reference as it is ("training"), "reweighted" to these items' mix of
            groups, or with their own "truth".
        seed: The seed of the resampled intervals.
        **options: Any other option of `rba audit`, spelled with underscores. `true_label`, `true_group` and
            `weight` may name a column or hold the values.

    Returns:
        The findings. Its `passed` is None where a requirement could not be checked.

    Raises:
        InputError: The input is bad, or an impact ratio passes for the positive label alone and neither
            `favorable` nor `adverse` says which label is the good one.

    Example:
        >>> decided, sex = ["yes", "no", "no", "no"] * 50, ["m", "m", "f", "f"] * 50
        >>> audit(decided, group=sex, positive="yes", require={"parity": 0.1}).requirements[0]["value"]
        0.5
    """
    require_seed(seed)
    if scores is None and isinstance(predictions, Corpus | Structure):
        scores, predictions = predictions, None
    if scores is None and predictions is None:
        raise InputError("there is nothing to audit: pass predictions or scores")
    options |= {"group": group, "require": require, "margin": margin}
    beside = {"reference": reference, "against": None if against == "training" else against}
    if (ranking := _of_rankings(query, top, continuous)) or (rule is not None and rule.top):
        return _audit_ranking(scores, predictions, rule, options | beside | ranking)
    if continuous or (rule is not None and rule.continuous):
        return _audit_continuous(scores, predictions, rule, seed, options | beside)
    required, reading = _divided(options)
    how: dict[str, Any] = {"seed": seed, "against": against}
    if rule is None and not isinstance(scores, Corpus | Structure):
        # Someone whose race is unknown still counts in the table by sex.
        reading["partial_groups"] = True
    if rule is not None:
        stated = [name for name, value in (required | {"reference": reference}).items() if _is_given(value)]
        if clashing := [name.replace("_", "-") for name in stated if name not in ("positive", "each_group")]:
            raise InputError(f"the rule holds its own requirements and reference: leave out --{clashing[0]}")
        reference = None if isinstance(scores, Corpus) else rule_reference(rule)
    if scores is None:
        result = _audit_table(predictions, reference, rule, required, reading, how)
    else:
        result = _audit_scores(scores, predictions, reference, rule, required, reading, how)
    if rule is None:
        refuse_guess(result.requirements)
    return result


def _audit_scores(
    scores: Any, predictions: Any, reference: Any, rule: Rule | None, required: Json, reading: Json, how: Json
) -> Audit:
    if "prediction" in reading and predictions is None:
        raise InputError("--prediction names a column of --predictions FILE: pass that too, or leave it out")

    column, name = reading.pop("prediction", None), reading.get("name")
    if is_path(scores) and rule is None and predictions is None and "split" not in reading:
        # One pass is enough, so the file need not fit in memory.
        read = ReadOptions(**{key: value for key, value in reading.items() if key != "name"})
        notes: list[str] = []
        target = reference_of(reference, replace(read, tokens=holds_chains(scores)), None, notes)
        corpus, parts = stream_corpus(target, scores, read, name=name, notes=notes)
        return audit_corpus(corpus, _constraints(required, corpus.reference), parts=parts, notes=notes, **how)
    by_rule = {} if rule is None or isinstance(scores, Corpus | Structure) else {"schema": rule}
    corpus = _corpus(scores, reference, reading | by_rule)
    if "positive" in required:
        corpus = replace(corpus, schema=replace(corpus.schema, positive=spell(required["positive"])))
    columns = replace(corpus.options or ReadOptions(), prediction=column)
    if rule is not None:
        return audit_scores(rule, replace(corpus, options=columns), predictions, **how)
    constraints = _constraints(required, corpus.reference)
    if predictions is None:
        return audit_corpus(corpus, constraints, **how)
    outputs = ((part, decisions) for part, decisions, _ in read_outputs(predictions, corpus, columns))
    return audit_outputs(corpus, outputs, constraints, **how)


def _audit_continuous(scores: Any, predictions: Any, rule: Rule | None, seed: int, options: Json) -> Audit:
    from rba.auditing.continuous import GroupedScores, audit_sample

    if scores is not None and predictions is not None:
        raise InputError("continuous scores are audited from one table: give --scores or --predictions")
    if rule is not None and not rule.continuous:
        raise InputError("this rule decides labels, and these are continuous scores: leave out one of them")
    asked = () if rule else ("require", "min_group")
    continuous_input.refuse_others(options, (*continuous_input.READING, *asked))
    options = {name: value for name, value in options.items() if _is_given(value)}
    constraints = rule.constraints if rule else Constraints(**_take(Constraints, options))
    source = predictions.to_frame() if isinstance(predictions, Predictions) else predictions
    items = continuous_input.read_scored(source if scores is None else scores, rule, **options)
    sample = GroupedScores.of(items, constraints.min_group)
    if rule is not None and predictions is None:
        sample = sample.through(rule)
    return audit_sample(sample, constraints, seed)


def _audit_table(
    predictions: Any, reference: Any, rule: Rule | None, required: Json, reading: Json, how: Json
) -> Audit:
    columns = {
        role: reading.pop(role, None)
        for role in ("group", "within", "true_label", "true_group", "weight", "id")
    }
    if isinstance(predictions, Predictions):
        columns["group"] = predictions.groups if columns["group"] is None else columns["group"]
        predictions = predictions.labels
    table = predictions if is_table(predictions) else {"label": label_values(predictions, None)}
    columns["true_label"] = label_values(columns["true_label"], None)
    table, options = with_columns(table, ReadOptions(**reading), **columns)
    if rule is not None:
        return audit_traffic(rule, table, options, **how)
    notes: list[str] = []
    named = replace(options, weight=columns["weight"] if isinstance(columns["weight"], str) else None)
    target, batches = open_predictions(table, reference_of(reference, named, None, notes), options, notes)
    return audit_predictions(batches, target, _constraints(required, target), options, notes=notes, **how)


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

    Example:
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


def _run(
    scores: Any, reference: Any, holdout: Any, options: Json
) -> tuple[Corpus, Constraints, Settings, Corpus | None]:
    """What a solve needs. Both sets of items are read first, so that a fault in either is found at once."""
    from rba.calibration.job import Settings

    settings = Settings(**_take(Settings, options))
    required, reading = _divided(options)
    corpus = _corpus(scores, reference, reading)
    constraints = _constraints(required, corpus.reference)
    return corpus, constraints, settings, _holdout(holdout, scores, corpus, constraints.each_group)


def _continuous(
    scores: Any, holdout: Any, options: Json
) -> tuple[ScoredItems, Constraints, Settings, ScoredItems | None]:
    """`_run`, for continuous scores."""
    from rba.calibration.job import Settings

    solving = ("require", "min_group", "aim", "min_probability", "seed", "progress")
    continuous_input.refuse_others(options, (*continuous_input.READING, *solving))
    options = {name: value for name, value in options.items() if _is_given(value)}
    settings, constraints = Settings(**_take(Settings, options)), Constraints(**_take(Constraints, options))
    items = continuous_input.read_scored(scores, **options)
    if holdout is None:
        return items, constraints, settings, None
    if not is_table(holdout):
        raise InputError("held-out scores need their groups too: pass holdout= a table with the same columns")
    columns = {
        name: value for name, value in options.items() if name != "name" and not hasattr(value, "shape")
    }
    return items, constraints, settings, continuous_input.read_scored(holdout, items.schema, **columns)


def _of_rankings(query: Any, top: int | None, continuous: bool) -> Json:
    """The options that make the scores rankings, if any is given."""
    if query is None and top is None:
        return {}
    return {"query": query, "top": top, "continuous": continuous}


def _for_rankings(options: Json, allowed: Sequence[str]) -> tuple[Constraints, Settings, Json]:
    """What is required, how to solve, and how to read. Any option but the `allowed` ones is refused."""
    from rba.calibration.job import Settings
    from rba.inputs.ranking import READING

    continuous_input.refuse_others(options, (*READING, *allowed), "rankings")
    options = {name: value for name, value in options.items() if _is_given(value)}
    return Constraints(**_take(Constraints, options)), Settings(**_take(Settings, options)), options


def _calibrate_ranking(
    scores: Any, holdout: Any, options: Json, required: Sequence[Any]
) -> list[Calibration]:
    from rba.calibration.ranking import calibrate_ranking
    from rba.inputs.ranking import read_queries

    solving = ("require", "reference", "aim", "min_probability", "check", "time_limit", "seed", "progress")
    constraints, settings, reading = _for_rankings(options, solving)
    queries, other = read_queries(scores, **reading), None
    if holdout is not None:
        if not is_table(holdout):
            raise InputError(
                "held-out scores need their queries too: pass holdout= a table with the same columns"
            )
        columns = {
            name: value for name, value in reading.items() if name != "name" and not hasattr(value, "shape")
        }
        other = read_queries(holdout, queries.schema, **columns | {"reference": queries.reference})
    return calibrate_ranking(
        queries, [replace(constraints, require=each) for each in required], settings, other
    )


def _audit_ranking(scores: Any, predictions: Any, rule: Rule | None, options: Json) -> Audit:
    from rba.auditing.ranking import audit_ranks
    from rba.inputs.ranking import read_queries, read_ranks
    from rba.rule.ranking import queries_for, ranks_under

    if rule is not None and (not rule.top or options.pop("top", None) not in (None, rule.top)):
        raise InputError("the rule was not fitted on rankings with this --top: leave out one of them")
    constraints, _, reading = _for_rankings(options, () if rule else ("require", "reference"))
    read = partial(queries_for, rule) if rule else read_queries
    table = predictions.to_frame() if isinstance(predictions, Predictions) else predictions
    queries = read(table, ranked=True, **reading) if scores is None else read(scores, **reading)
    if (ranks := queries.ranks) is None:
        own = partial(ranks_under, rule, queries) if rule else queries.ranking.decode
        ranks = own() if table is None else read_ranks(table, queries)
    return audit_ranks(queries, ranks, rule.constraints if rule else constraints)


def _verify_ranking(predictions: Any, scores: Any, options: Json) -> Json:
    from rba.auditing.ranking import margin_of
    from rba.check.ranking import check_ranks
    from rba.inputs.ranking import read_queries, read_ranks

    constraints, settings, reading = _for_rankings(
        options, ("require", "reference", "time_limit", "seed", "progress")
    )
    margin, queries = margin_of(constraints, needed=True) or 0.0, read_queries(scores, **reading)
    ranks = read_ranks(
        predictions.to_frame() if isinstance(predictions, Predictions) else predictions, queries
    )
    verdict = check_ranks(queries.ranking, queries.reference, margin, ranks, settings.time_limit)
    return {**verdict.to_dict(), "notes": list(queries.notes)}


def _take(kind: Any, options: Json) -> Json:
    """Removes the options that are fields of a dataclass."""
    return {field.name: options.pop(field.name) for field in fields(kind) if field.name in options}


def _divided(options: Json) -> tuple[Json, Json]:
    """The options that say what is required, and those that say how the input is read."""
    reading = {name: value for name, value in options.items() if value is not None}
    if isinstance(reading.get("labels"), Mapping):
        reading["labels"] = label_list(reading["labels"])
    required = _take(Constraints, reading)
    # Strata may be given as values. What is required learns their columns once they are read.
    reading |= {"within": required.pop("within")} if "within" in required else {}
    # A wrong limit is refused before a large file is read.
    if name := Constraints(**required).any_of(tuple(n for n, f in FAMILIES.items() if f.on == "scores")):
        raise InputError(f"{name} is a requirement on continuous scores: add --continuous (continuous=True)")
    if name := Constraints(**required).any_of(tuple(n for n, f in FAMILIES.items() if f.on == "rankings")):
        raise InputError(
            f"{name} is a requirement on rankings: add --query COLUMN and --top K (query=, top=)"
        )
    return required, reading | {name: required[name] for name in _ALSO_READ if name in required}


def _constraints(required: Json, reference: Reference) -> Constraints:
    """With the labels to check in the reference's spelling."""
    if "labels" not in required:
        return Constraints(**required)
    places = zip(required["labels"], lookup(required["labels"], reference.labels).tolist(), strict=True)
    labels = tuple(spell(name) if i < 0 else reference.labels[i] for name, i in places)
    return Constraints(**required | {"labels": labels})


def _is_given(value: object) -> bool:
    return value is not None and value is not False


def _corpus(scores: Any, reference: Any, reading: Json) -> Corpus:
    if not isinstance(scores, Corpus):
        # Here `labels` are those to check. They also name the columns of an array, and a file's lists.
        named = isinstance(scores, Structure) or (is_table(scores) and not is_path(scores))
        return load(scores, reference, **reading | ({"labels": None} if named else {}))
    given = [name for name, value in reading.items() if name not in _ALSO_READ and _is_given(value)]
    given = [name for name in given if not (name == "blind" and scores.blind)]
    if unknown := set(given) - set(inspect.signature(load).parameters):
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    if given or reference is not None:
        first = given[0] if given else "reference"
        raise InputError(
            f"a corpus is already read, with its own reference and groups: give {first}= to rba.load"
        )
    return scores


def _holdout(given: Any, scores: Any, corpus: Corpus, each_group: bool) -> Corpus | None:
    """Held-out items over the same reference. A table is read as the corpus was."""
    if given is None:
        return None
    if is_path(given) and is_path(scores) and Path(given).exists() and Path(given).samefile(str(scores)):
        raise InputError(f"--holdout {given} names the items that are calibrated: name another split")
    given = load_holdout(given, corpus)
    # Where each column is held on its own, other items may bring intersections of their own.
    if given.name == corpus.name and given.name.startswith("built-in "):
        raise InputError("--holdout names the items that are calibrated: name another split")
    alone = each_group or corpus.each_group or corpus.schema.within
    reference = with_groups(corpus.reference, given.reference.groups) if alone else corpus.reference
    return replace(given, reference=reference, name="holdout" if given.name == corpus.name else given.name)
