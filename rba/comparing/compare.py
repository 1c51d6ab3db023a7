"""`rba.compare`: name the models, read them and the reference, and measure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from rba.comparing.measuring import compare_files
from rba.comparing.models import ModelFile, read_model
from rba.comparing.result import ModelComparison
from rba.constraints.options import Constraints
from rba.core.errors import InputError, require_seed
from rba.inputs.arguments import is_table, label_values, require_one_index, with_columns
from rba.inputs.corpus import Corpus
from rba.inputs.groups import with_groups
from rba.inputs.loader import reference_of
from rba.inputs.options import ReadOptions
from rba.inputs.reading import is_path

MOST_MODELS = 100


def compare(
    models: Mapping[str, Any] | Sequence[Any],
    reference: Any = None,
    *,
    group: Any = None,
    true_label: Any = None,
    true_group: Any = None,
    id: Any = None,
    weight: Any = None,
    each_group: bool = False,
    blind: bool = False,
    label: str | None = None,
    prediction: str | None = None,
    multi_label: bool = False,
    score_column: str | None = None,
    positive: Any = None,
    missing: Any = (),
    margin: float = 0.05,
    min_count: int = 50,
    min_predicted: int = 10,
    against: Literal["training", "reweighted", "truth"] = "training",
    seed: int = 0,
) -> ModelComparison:
    """Audit several models on the same items, with paired 95% intervals for their differences.

    models: by name, or in a list. Each is a table of scores or of predictions, a corpus from `load`, a
        structure, a calibration's `predictions`, or the predicted labels themselves.
    reference: as for `load`. By default it is that of the first corpus.
    group, true_label, true_group, id, weight: as for `load`, for each model that is not a corpus.

    Items are matched by id, or else by position. The truth, weights and groups of any one model serve all.
    The other options are those of `load` and `audit`.
    """
    options = ReadOptions(
        label=label,
        prediction=prediction,
        multi_label=multi_label,
        score_column=score_column,
        positive=positive,
        missing=missing,
        weight=weight if isinstance(weight, str) else None,
        each_group=each_group,
        blind=blind,
    )
    if _names_columns(group):
        options = replace(options, group=group)
    elif hasattr(group, "columns"):
        options = replace(options, group=tuple(group.columns))
    constraints = Constraints(margin=margin, min_count=min_count, min_predicted=min_predicted)
    columns = {"group": group, "true_label": true_label, "true_group": true_group, "id": id, "weight": weight}
    return compare_models(
        named(models), reference, options, constraints, against=against, seed=seed, **columns
    )


def compare_models(
    models: Mapping[str, Any],
    reference: Any,
    options: ReadOptions,
    constraints: Constraints,
    *,
    against: str,
    seed: int,
    **columns: Any,
) -> ModelComparison:
    if not 2 <= len(models) <= MOST_MODELS:
        raise InputError(
            f"a comparison takes 2 to {MOST_MODELS} models, not {len(models):,}; rba audit takes one"
        )
    require_seed(seed)
    require_one_index(**{name: model for name, model in models.items() if not is_table(model)})
    corpora = [model for model in models.values() if isinstance(model, Corpus)]
    each_group = options.each_group or any(corpus.each_group for corpus in corpora)
    options = replace(options, each_group=each_group)
    constraints = replace(constraints, each_group=each_group)
    if reference is None and corpora:
        reference = corpora[0]
    notes: list[str] = []
    target = reference_of(reference, options, None, notes)
    if target is None or target.is_blank:
        raise InputError("there is no reference: pass the training data, as (labels, groups) or as a table")
    files = [read_model(name, source, target, options, **columns) for name, source in models.items()]
    _require_named_columns(files, options, columns)
    if each_group:
        every = (each for file in files for each in file.decisions)
        target = with_groups(target, sorted({group for each in every for group in each.groups}))
    training, read_as = _training_table(reference, options)
    return compare_files(
        files,
        target,
        constraints,
        training=training,
        options=read_as,
        against=against,
        seed=seed,
        notes=notes,
    )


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


def _names_columns(group: Any) -> bool:
    """A list of the items' own groups would have repeats."""
    distinct = isinstance(group, list) and len(set(map(str, group))) == len(group)
    return distinct or isinstance(group, str | tuple)


def _require_named_columns(
    files: Sequence[ModelFile], options: ReadOptions, columns: Mapping[str, Any]
) -> None:
    """Any one model may bring the truth and the weights, but one must if they were named."""
    holders = {
        "true_label": [f for f in files if any(truth and truth.has_labels for _, truth in f.pieces)],
        "true_group": [f for f in files if any(truth and truth.has_groups for _, truth in f.pieces)],
        "weight": [f for f in files if f.sampled],
    }
    for role, having in holders.items():
        asked = getattr(options, role) or columns.get(role) is not None
        if asked and all(role in file.unnamed for file in having):
            raise InputError(
                f"no model has the column that --{role.replace('_', '-')} names: name the right one"
            )


def _training_table(reference: Any, options: ReadOptions) -> tuple[Any, ReadOptions]:
    """The reference's own rows, if it was given as rows that can be read again."""
    if isinstance(reference, tuple | list) and len(reference) == 2 and not isinstance(reference[0], Mapping):
        table, own = with_columns({"label": label_values(reference[0], None)}, options, group=reference[1])
        return table, replace(own, label=None)
    if is_path(reference):
        return reference if Path(reference).is_file() or Path(reference).is_dir() else None, options
    by_label = isinstance(reference, Mapping) and all(isinstance(row, Mapping) for row in reference.values())
    return reference if is_table(reference) and not by_label else None, options
