"""The public functions for labels: how their arguments become a corpus, its requirements and its settings."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.api.options import Kind, take, take_settings, without_none
from rba.auditing import Audit, audit_corpus, audit_outputs, audit_predictions
from rba.auditing.sources import audit_scores, audit_traffic, rule_reference
from rba.constraints.families import FAMILIES
from rba.constraints.findings import refuse_guess
from rba.constraints.options import Constraints
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.names import lookup, spell
from rba.core.reference import Reference
from rba.inputs.arguments import is_table, label_list, label_values, with_columns
from rba.inputs.corpus import Corpus
from rba.inputs.groups import with_groups
from rba.inputs.loader import load, load_holdout, reference_of
from rba.inputs.options import ReadOptions
from rba.inputs.reader import is_path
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

_OTHER_KINDS = {
    "scores": "continuous scores: add --continuous (continuous=True)",
    "rankings": "rankings: add --query COLUMN and --top K (query=, top=)",
}


class Labels(Kind):
    def calibrate(self, scores: Any, holdout: Any, options: Json) -> Calibration:
        from rba.calibration.run import run

        return run(*_run(scores, holdout, options))

    def sweep(self, scores: Any, holdout: Any, options: Json, swept: str, limits: Sequence[float]) -> Sweep:
        from rba.calibration.sweep import run_sweep

        corpus, constraints, settings, other = _run(scores, holdout, options)
        return run_sweep(corpus, swept, limits, constraints, settings, other)

    def audit(self, scores: Any, predictions: Any, rule: Rule | None, seed: int, options: Json) -> Audit:
        how = {"seed": seed, "against": options.pop("against", "training")}
        reference = options.pop("reference", None)
        required, reading = _divided(options)
        if rule is None and not isinstance(scores, Corpus | Structure):
            # Someone whose race is unknown still counts in the table by sex.
            reading["partial_groups"] = True
        if rule is not None:
            asked = [
                name
                for name, value in without_none(required, reference=reference).items()
                if value is not False
            ]
            if clashing := [
                name.replace("_", "-") for name in asked if name not in ("positive", "each_group")
            ]:
                raise InputError(
                    f"the rule holds its own requirements and reference: leave out --{clashing[0]}"
                )
            reference = None if isinstance(scores, Corpus) else rule_reference(rule)
        if scores is None:
            result = _audit_table(predictions, reference, rule, required, reading, how)
        else:
            result = _audit_scores(scores, predictions, reference, rule, required, reading, how)
        if rule is None:
            refuse_guess(result.requirements)
        return result

    def verify(self, predictions: Any, scores: Any, options: Json) -> Json:
        from rba.calibration.job import Job
        from rba.check import check

        corpus, constraints, settings, _ = _run(scores, None, options)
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


def _run(scores: Any, holdout: Any, options: Json) -> tuple[Corpus, Constraints, Settings, Corpus | None]:
    """What a solve needs. Both sets of items are read first, so that a fault in either is found at once."""
    settings, reference = take_settings(options), options.pop("reference", None)
    required, reading = _divided(options)
    corpus = _corpus(scores, reference, reading)
    constraints = _constraints(required, corpus.reference)
    return corpus, constraints, settings, _holdout(holdout, scores, corpus, constraints.each_group)


def _divided(options: Json) -> tuple[Json, Json]:
    """The options that say what is required, and those that say how the input is read."""
    reading = dict(options)
    if isinstance(reading.get("labels"), Mapping):
        reading["labels"] = label_list(reading["labels"])
    required = take(Constraints, reading)
    # Strata may be given as values. What is required learns their columns once they are read.
    reading |= {"within": required.pop("within")} if "within" in required else {}
    # A wrong limit is refused before a large file is read.
    for name in Constraints(**required).limits:
        if FAMILIES[name].on in _OTHER_KINDS:
            raise InputError(f"{name} is a requirement on {_OTHER_KINDS[FAMILIES[name].on]}")
    return required, reading | {name: required[name] for name in _ALSO_READ if name in required}


def _constraints(required: Json, reference: Reference) -> Constraints:
    """With the labels to check in the reference's spelling."""
    if "labels" not in required:
        return Constraints(**required)
    places = zip(required["labels"], lookup(required["labels"], reference.labels).tolist(), strict=True)
    labels = tuple(spell(name) if i < 0 else reference.labels[i] for name, i in places)
    return replace(Constraints(**required), labels=labels)


def _corpus(scores: Any, reference: Any, reading: Json) -> Corpus:
    if not isinstance(scores, Corpus):
        # Here `labels` are those to check. They also name the columns of an array, and a file's lists.
        named = isinstance(scores, Structure) or (is_table(scores) and not is_path(scores))
        reading = reading | {"labels": None} if named else reading
        return load(scores, reference, **reading)
    given = [name for name, value in reading.items() if name not in _ALSO_READ and value is not False]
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
    if given.name == corpus.name and given.name.startswith("built-in "):
        raise InputError("--holdout names the items that are calibrated: name another split")
    # Where each column is held on its own, other items may bring intersections of their own.
    alone = each_group or corpus.each_group or corpus.schema.within
    reference = with_groups(corpus.reference, given.reference.groups) if alone else corpus.reference
    return replace(given, reference=reference, name="holdout" if given.name == corpus.name else given.name)
