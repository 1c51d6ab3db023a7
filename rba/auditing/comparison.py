"""`rba.compare`: read several models' outputs for the same items, audit each, and take their differences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.auditing import paired
from rba.auditing.alignment import Aligned, Answers, align
from rba.auditing.audit import audit_tally
from rba.auditing.findings import Judged, judge
from rba.auditing.model_files import ModelFile, read_models
from rba.auditing.references import Regrouping, rebase
from rba.auditing.tally import Tally
from rba.constraints.band import Shares
from rba.constraints.families import FAMILIES, RATES, family_of
from rba.constraints.findings import refuse_guess
from rba.constraints.options import Constraints
from rba.core import defaults
from rba.core.arrays import Floats
from rba.core.cautions import Caution, as_warnings, plain_notes, raised
from rba.core.errors import InputError, require_seed
from rba.core.json_values import Json, number
from rba.core.reference import Reference
from rba.core.words import listed, plural
from rba.inputs.arguments import is_table, label_values, require_one_index, with_columns
from rba.inputs.corpus import Corpus
from rba.inputs.loader import reference_of
from rba.inputs.options import ReadOptions
from rba.inputs.reader import is_path
from rba.metrics.guesser import Leakage, difference_interval
from rba.report.summaries import Reported

if TYPE_CHECKING:
    import pandas as pd

FORMAT, FORMAT_VERSION = "rba-compare", 1
MOST_MODELS = 100
UNSUPPORTED = ("total", "within", "continuous", "query")
_BESIDE_THE_ITEMS = ("true_label", "true_group", "id", "weight")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ModelComparison(Reported):
    """Several models on the same items. `print` it for the tables. Each attribute is a key of the JSON.

    Attributes:
        headline: Which models meet what is required, and the widest difference that is beyond noise.
        items: How many items were compared.
        task_metric: What `task_score` is: "accuracy", "macro_f1", or None without true labels.
        models: Each model's audit as JSON, with its `name`, `decision_threshold`, `task_score`, `sampled`,
            `multi_attribute` and `leakage`.
        differences: For each pair, the figures of `model` less those of `baseline`, with 95% intervals. With
            `each_group` there is an entry for each pair and `attribute`.
        warnings: What the figures must not be read without.
        notes: What the readers assumed.

    Examples:
        >>> import rba
        >>> sex, lenient, strict = ["f", "m"] * 100, [1, 1, 0, 0] * 50, [0, 1, 0, 0] * 50
        >>> result = rba.compare([lenient, strict], group=sex, positive=1, require={"parity": 0.1})
        >>> result.to_frame()["parity"].tolist()
        [0.0, 0.5]
    """

    headline: str
    items: int
    task_metric: str | None
    models: list[Json]
    differences: list[Json]
    warnings: list[str]
    notes: list[str]

    def to_dict(self) -> Json:
        """The object that `--json` prints."""
        return {"format": FORMAT, "format_version": FORMAT_VERSION, **vars(self)}

    def to_frame(self) -> pd.DataFrame:
        """A row for each model, indexed by its name. What is undefined is NaN."""
        import pandas as pd

        plain = ("constrained", "violations", "amplification", "deviation", "task_score")
        rows = {
            model["name"]: {
                **{each["name"]: each["value"] for each in model["requirements"] if each["among"]},
                **{key: model[key] for key in plain},
                **{key: (model[key] or {}).get("amplification") for key in ("multi_attribute", "leakage")},
                **{f"sampled_{key}": (model["sampled"] or {}).get(key) for key in plain[2:]},
            }
            for model in self.models
        }
        return pd.DataFrame.from_dict(rows, orient="index").apply(pd.to_numeric).rename_axis("model")

    def __repr__(self) -> str:
        return f"<ModelComparison: {self.headline}>"


def compare(
    models: Mapping[str, Any] | Sequence[Any],
    reference: Any = None,
    *,
    group: Any = None,
    require: Mapping[str, float] | None = None,
    decision_threshold: Any = None,
    against: str = "training",
    seed: int = defaults.SEED,
    **options: Any,
) -> ModelComparison:
    """Audit several models on the same items, with paired 95% intervals for their differences.

    Items are matched by id, or else by position. The truth, weights and groups of any one model serve all.

    Args:
        models: By name, or in a list. Each is a table of scores or of predictions, a corpus from `load`, a
            structure, a calibration's `predictions`, or the predicted labels themselves.
        reference: The training data, in any form that `load` takes. By default it is that of the first
            corpus. Limits on rates need none.
        group: The column that holds each item's group, or the groups themselves.
        require: A limit for each requirement, as in `{"impact": 0.8}`.
        decision_threshold: One for all the tables of scores, or a list with one for each model.
        against: As for `audit`.
        seed: The seed of the resampled intervals.
        **options: Any other option of `rba compare`, spelled with underscores. `true_label`, `true_group`,
            `id` and `weight` may name a column or hold the values.

    Returns:
        Each model's audit, and the differences of each pair.

    Examples:
        >>> sex, lenient, strict = ["f", "m"] * 100, [1, 1, 0, 0] * 50, [0, 1, 0, 0] * 50
        >>> result = compare([lenient, strict], group=sex, positive=1, require={"parity": 0.1})
        >>> [model["passed"] for model in result.models]
        [True, False]
    """
    require_seed(seed)
    sources = named(models)
    if not 2 <= len(sources) <= MOST_MODELS:
        raise InputError(
            f"a comparison takes 2 to {MOST_MODELS} models, not {len(sources):,}; rba audit takes one"
        )
    require_one_index(**{name: model for name, model in sources.items() if not is_table(model)})
    corpora = [model for model in sources.values() if isinstance(model, Corpus)]
    if any(corpus.each_group for corpus in corpora):
        options["each_group"] = True
    constraints, reading, columns = _divided({"require": require, "group": group, **options})
    notes: list[str] = []
    reference = corpora[0] if reference is None and corpora else reference
    target = reference_of(reference, reading, None, notes)
    if (target is None or target.is_blank) and not constraints.require and against != "truth":
        raise InputError(
            "there is nothing to compare the models by: give the training data as the reference, or a "
            "requirement such as --require parity=0.05"
        )
    thresholds = _each_threshold(decision_threshold, len(sources))
    files, target = read_models(sources, thresholds, target, reading, columns)
    aligned = align(files, target)
    training = None
    if target.counts and against == "training" and aligned.has_sets and aligned.has_labels:
        table, read_as = _training_table(reference, reading)
        training = None if table is None else paired.read_training_sets(table, aligned, read_as)
    positive = constraints.positive or next((file.positive for file in files if file.positive), None)
    constraints = replace(constraints, positive=positive)
    return _compared(files, _View(aligned, target, training), constraints, reading, against, seed, notes)


def named(models: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    """Files go by the parts of their paths that tell them apart, and anything else by its place."""
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    if not isinstance(models, list | tuple):
        raise InputError("models must be a list, or a mapping from names, such as {'small': a, 'large': b}")
    names = [f"model {number}" for number in range(1, len(models) + 1)]
    if models and all(map(is_path, models)):
        paths = [Path(model) for model in models]
        parts = [(*path.parent.parts, path.name if path.is_dir() else path.stem) for path in paths]
        depth = next((n for n in range(1, 9) if len({each[-n:] for each in parts}) == len(parts)), 1)
        parts = [each[-depth:] for each in parts]
        common = set.intersection(*map(set, parts))
        short = ["/".join(part for part in each if part not in common) or each[-1] for each in parts]
        numbered = [f"{name} ({number})" for number, name in enumerate(short, 1)]
        names = next(each for each in (short, [*map(str, paths)], numbered) if len(set(each)) == len(each))
    return dict(zip(names, models, strict=True))


def _divided(options: Json) -> tuple[Constraints, ReadOptions, Json]:
    """What is required, how tables are read, and the values that are given beside the models."""
    given = {name: value for name, value in options.items() if value is not None}
    if refused := [name for name in UNSUPPORTED if given.get(name)]:
        raise InputError(f"a comparison takes no --{refused[0]}: leave it out, or audit each model alone")
    columns = {role: given.pop(role, None) for role in ("group", *_BESIDE_THE_ITEMS)}
    limits, read = ({each.name for each in fields(kind)} for kind in (Constraints, ReadOptions))
    required = {name: value for name, value in given.items() if name in limits and name != "labels"}
    reading = {name: value for name, value in given.items() if name in read or name not in limits}
    # The reference is read by the same names.
    group, weight = columns["group"], columns["weight"]
    # A list of the items' own groups would have repeats.
    if isinstance(group, str | tuple) or (
        isinstance(group, list) and len(set(map(str, group))) == len(group)
    ):
        reading["group"] = group
    elif hasattr(group, "columns"):
        reading["group"] = tuple(group.columns)
    reading["weight"] = weight if isinstance(weight, str) else None
    constraints = Constraints(**required)
    if others := [name for name in constraints.limits if FAMILIES[name].on not in ("shares", "rates")]:
        raise InputError(f"a comparison is of labels, so it takes no {others[0]}: audit each model alone")
    return constraints, ReadOptions(**reading), columns


def _each_threshold(given: Any, models: int) -> list[Any]:
    each = list(given) if isinstance(given, list | tuple | np.ndarray) else [given]
    if len(each) not in (1, models):
        raise InputError(
            f"--decision-threshold is given {len(each)} times for {models} models: give it once for all of "
            "them, or once for each, in their order"
        )
    return each * (models // len(each))


def _training_table(reference: Any, options: ReadOptions) -> tuple[Any, ReadOptions]:
    """The reference's own rows, if it was given as rows that can be read again."""
    if isinstance(reference, tuple | list) and len(reference) == 2 and not isinstance(reference[0], Mapping):
        table, own = with_columns({"label": label_values(reference[0], None)}, options, group=reference[1])
        return table, replace(own, label=None)
    if is_path(reference):
        return reference if Path(reference).is_file() or Path(reference).is_dir() else None, options
    by_label = isinstance(reference, Mapping) and all(isinstance(row, Mapping) for row in reference.values())
    return reference if is_table(reference) and not by_label else None, options


@dataclass(frozen=True, eq=False)
class _View:
    """The items, the reference and its rows, by the groups or by one `attribute` of them."""

    aligned: Aligned
    reference: Reference
    training: tuple[Answers, Floats] | None
    attribute: str | None = None

    def by(self, column: str, regrouping: Regrouping) -> _View:
        reference, target = regrouping.reference, regrouping.target
        training = self.training and (self.training[0].regrouped(target), self.training[1])
        return _View(self.aligned.regrouped(reference.groups, target), reference, training, column)


def _compared(
    files: Sequence[ModelFile],
    whole: _View,
    constraints: Constraints,
    options: ReadOptions,
    against: str,
    seed: int,
    notes: list[str],
) -> ModelComparison:
    aligned, tallies, scores = whole.aligned, [], []
    blind = "true group" if options.blind or any(file.membership is not None for file in files) else None
    for m, (file, model) in enumerate(zip(files, aligned.models, strict=True)):
        facts: Json = {"group_predicted": file.group_predicted, "sampled": aligned.sampled}
        tally = aligned.tally(
            model, aligned.weights, blind=blind if model.membership is None else "P(group)", **facts
        )
        tally, score = paired.with_sampling(tally, file, aligned, m)
        tallies.append(tally)
        scores.append(score)
    whole = replace(whole, reference=rebase(tallies[0], whole.reference, against))
    how: Json = {"seed": seed, "against": against, "columns": options.group}
    audits = [
        audit_tally(tally, whole.reference, constraints, notes=file.notes, **how)
        for tally, file in zip(tallies, files, strict=True)
    ]
    for audit in audits:
        refuse_guess(audit.requirements)
    if all(finding["met"] is None for audit in audits for finding in audit.requirements):
        raise InputError(f"no label can be checked in any model. {audits[0].verdict['meaning']}")

    models = [
        {"name": file.name, "decision_threshold": file.threshold, **audit.to_dict()}
        for file, audit in zip(files, audits, strict=True)
    ]
    bootstrap = paired.PairedBootstrap(aligned, seed=seed)
    by_block = [bootstrap.by_block(model) for model in aligned.models]

    def take_differences(
        view: _View, entries: list[Json], counted: Sequence[tuple[Tally, Tally]]
    ) -> list[Json]:
        """Add the comparison's own keys to each model's entry, and return the differences."""
        reference, first = view.reference, counted[0][0]
        band = Shares.over_groups(reference, constraints, first.labels, first.groups)
        draws = [
            bootstrap.resample(tally, blocks, band, _required_rates(tally, reference, constraints))
            for tally, blocks in counted
        ]
        # Without the true groups, predicted ones would be guessed from the model's own output.
        predicted_only = not aligned.has_groups and any(file.group_predicted for file in files)
        leaks = None if predicted_only else paired.leakages(view.aligned, seed)
        sets = view.training and paired.Combinations(view.aligned, *view.training, constraints)
        for m, entry in enumerate(entries):
            sampled = entry["comparisons"]["distribution"] if entry["constrained"] else None
            combined, table = None, counted[m][0].predicted.table
            if sets:
                combined = sets.figures(view.aligned.models[m])
            elif not (aligned.has_sets or reference.is_blank):
                # An item's one label is its own combination.
                combined = paired.multi_attribute(band.target, table, band.checked(table))
            entry |= {
                "name": files[m].name,
                "task_score": number(float(draws[m].task_score[0])),
                "sampled": sampled and {**sampled, "task_score": number(scores[m])},
                "multi_attribute": combined,
                "leakage": leaks and _leakage(leaks[m]),
            }
        return [
            {"baseline": files[a].name, "model": files[b].name, "attribute": view.attribute}
            | paired.differences(draws[a], draws[b])
            | {"leakage": leaks and _leakage_difference(leaks[a], leaks[b])}
            for a, b in combinations(range(len(files)), 2)
        ]

    counted = list(zip(tallies, by_block, strict=True))
    differences, by_column = take_differences(whole, models, counted), []
    for column in audits[0].attributes if constraints.each_group else ():
        by = Regrouping.of(whole.reference, [column])
        assert by is not None
        entries = [model["attributes"][column] for model in models]
        by_column += take_differences(
            whole.by(column, by), entries, [(by.tally(a), by.tally(b)) for a, b in counted]
        )
    differences = by_column or differences

    notes = [*notes, *(note for file in files for note in file.notes)]
    if unnumbered := [file.name for file in files if not file.has_ids]:
        notes.append(f"{listed(unnumbered)}: no ids, so rows are matched by their number")
    if cut := [f"{file.name} at {file.threshold:g}" for file in files if file.threshold is not None]:
        notes.append(f"The scores were cut at their decision thresholds: {listed(cut, MOST_MODELS)}")
    found = [*as_warnings(notes), *cautions(models, differences, aligned)]
    return ModelComparison(
        headline=headline(models, differences),
        items=int(aligned.item.max()) + 1,
        task_metric=None if not aligned.has_labels else "macro_f1" if aligned.has_sets else "accuracy",
        models=models,
        differences=differences,
        warnings=[caution["message"] for caution in found],
        notes=plain_notes(notes),
    )


def _required_rates(tally: Tally, reference: Reference, constraints: Constraints) -> list[Judged]:
    """A figure that rests on a small group's exact interval has no bootstrap."""
    if not constraints.any_of(RATES):
        return []
    judged = judge(tally, reference, constraints.over(reference), None, by_true_group=True).each
    rates = (each for each in judged if each.finding["name"] in RATES)
    return [each for each in rates if each.finding["met"] is not None and not each.finding["small_groups"]]


def _leakage(leak: Leakage) -> Json:
    return {
        "model": leak.model,
        "data": leak.data,
        "amplification": leak.amplification,
        "interval": [*leak.interval],
    }


def _leakage_difference(first: Leakage, second: Leakage) -> Json:
    return paired.difference(second.amplification - first.amplification, *difference_interval(first, second))


# The headline and the cautions


def headline(models: Sequence[Json], differences: Sequence[Json]) -> str:
    """Speaks of the widest gap, and of a clear one first: in the first required rate, or in amplification."""
    findings = models[0]["requirements"]
    rates = [each for each in findings if family_of(each["name"]).on == "rates"]
    gap = _widest_rate(rates[0], differences) if rates else _widest_amplification(models, differences)
    if all(family_of(each["name"]).is_margin for each in findings):
        return gap
    return f"{_passing(models)} {gap}".strip()


def _passing(models: Sequence[Json]) -> str:
    verbs = {True: "meets what is required", False: "misses what is required", None: "could not be checked"}
    names = {passed: [model["name"] for model in models if model["passed"] is passed] for passed in verbs}
    if len(names[models[0]["passed"]]) == len(models):
        return f"Each of the {len(models)} models {verbs[models[0]['passed']]}."
    subjects = {
        key: own[0] if len(own) == 1 else f"each of {listed(own)}" for key, own in names.items() if own
    }
    return "; ".join(f"{subject} {verbs[key]}" for key, subject in subjects.items()) + "."


def _widest_amplification(models: Sequence[Json], differences: Sequence[Json]) -> str:
    found = [(pair, pair["amplification"]) for pair in differences if pair["amplification"]]
    if not found:
        return "No two models have a checked label in common, so their amplification cannot be compared."
    if not (widest := _widest(found)):
        return f"The {len(models)} models differ in amplification by no more than sampling noise."
    more, less, rest = widest
    return f"{more} amplifies more than {less}{rest}."


def _widest_rate(finding: Json, differences: Sequence[Json]) -> str:
    found = [(pair, gap) for pair in differences if (gap := pair["requirements"].get(finding["name"]))]
    if not (widest := _widest(found)):
        return f"In the {finding['title']} they differ by no more than sampling noise." if found else ""
    more, less, rest = widest
    return f"The {finding['title']} of {more} is higher than that of {less}{rest}."


def _widest(found: Sequence[tuple[Json, Json]]) -> tuple[str, str, str] | None:
    """Of the widest clear difference: the model with more, that with less, and where and by how much."""
    if not (clear := [(pair, gap) for pair, gap in found if gap["clear"]]):
        return None
    pair, gap = max(clear, key=lambda each: abs(each[1]["difference"]))
    more, less = pair["model"], pair["baseline"]
    if gap["difference"] < 0:
        more, less = less, more
    low, high = sorted(map(abs, gap["interval"]))
    where = f" in {pair['attribute']}" if pair["attribute"] else ""
    return more, less, f"{where}, by {abs(gap['difference']):.3f} (95% interval {low:.3f} to {high:.3f})"


def cautions(models: Sequence[Json], differences: Sequence[Json], aligned: Aligned) -> list[Caution]:
    checks = different_labels, same_decisions, different_groups, guessed_groups
    return raised(checks, models, differences, aligned)


def different_labels(models: Sequence[Json], differences: Sequence[Json], aligned: Aligned) -> str | None:
    named = {model["name"]: model for model in models}
    if all(
        named[name]["attributes"].get(pair["attribute"], named[name])["constrained"] == pair["labels"]
        for pair in differences
        for name in (pair["baseline"], pair["model"])
    ):
        return None
    return (
        "The models predict different labels often enough to be checked, so their own figures cover "
        "different labels. Go by the differences, which use the labels that both have."
    )


def same_decisions(models: Sequence[Json], differences: Sequence[Json], aligned: Aligned) -> str | None:
    for (first, a), (second, b) in combinations(zip(models, aligned.models, strict=True), 2):
        if np.array_equal(a.group, b.group) and not (a.on != b.on).nnz:
            return f"{first['name']} and {second['name']} decide every item alike."
    return None


def different_groups(models: Sequence[Json], differences: Sequence[Json], aligned: Aligned) -> str | None:
    moved = max(int((each.group != aligned.models[0].group).sum()) for each in aligned.models)
    if not moved or aligned.has_groups or any(model["basis"] == "predicted" for model in models):
        return None
    return (
        f"The models give up to {plural(moved, 'row')} different groups. Unless they predict the group, "
        "their rows are not the same items: check the ids."
    )


def guessed_groups(models: Sequence[Json], differences: Sequence[Json], aligned: Aligned) -> str | None:
    if all(each.membership is None for each in aligned.models):
        return None
    return "Items are counted by P(group), which tends to understate a gap. Give the true groups."
