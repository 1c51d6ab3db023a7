"""From the models' files to their audits and their paired differences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from rba.auditing import Tally, audit_tally
from rba.auditing.references import Regrouping, rebase
from rba.comparing import paired
from rba.comparing.aligned import Aligned, Answers
from rba.comparing.aligning import align
from rba.comparing.findings import headline, warnings
from rba.comparing.label_sets import Combinations, leakages, multi_attribute, read_training_sets
from rba.comparing.models import ModelFile
from rba.comparing.result import ModelComparison
from rba.comparing.sampling import expected
from rba.constraints.band import Shares
from rba.constraints.options import Constraints
from rba.core.arrays import Floats
from rba.core.cautions import as_warnings, plain_notes
from rba.core.errors import InputError
from rba.core.json_values import Json, number
from rba.core.reference import Reference
from rba.core.words import listed
from rba.inputs.options import ReadOptions
from rba.metrics.guesser import Leakage, difference_interval


def compare_files(
    files: Sequence[ModelFile],
    reference: Reference,
    constraints: Constraints,
    *,
    training: Any,
    options: ReadOptions,
    against: str,
    seed: int,
    notes: Sequence[str],
) -> ModelComparison:
    """`training` is the table that `reference` was read from with `options`, if there is one."""
    aligned = align(files, reference)
    blind = options.blind or any(file.membership is not None for file in files)
    tallies, scores = zip(*(_tally(file, aligned, m, blind) for m, file in enumerate(files)), strict=True)
    reference = rebase(tallies[0], reference, against)
    audits = [
        audit_tally(
            tally,
            reference,
            constraints,
            seed=seed,
            positive=file.positive,
            notes=file.notes,
            against=against,
            columns=options.group,
        ).to_dict()
        for tally, file in zip(tallies, files, strict=True)
    ]
    if not any(audit["constrained"] for audit in audits):
        raise InputError(f"no label can be checked in any model. {audits[0]['verdict']['meaning']}")
    sets = None
    has_rows = training is not None and reference.counts and against == "training"
    if has_rows and aligned.has_sets and aligned.has_labels:
        sets = read_training_sets(training, aligned, options)

    pairing = _Pairing(files, scores, constraints, seed)
    models, differences = pairing.measure(audits, aligned, reference, sets, None)
    if constraints.each_group and audits[0]["attributes"]:
        differences = []
        for column in audits[0]["attributes"]:
            by = Regrouping.of(reference, [column])
            assert by is not None
            groups, target = by.reference.groups, by.target
            alone, found = pairing.measure(
                [audit["attributes"][column] for audit in audits],
                aligned.regrouped(groups, target),
                by.reference,
                sets and (sets[0].regrouped(target), sets[1]),
                column,
            )
            differences += found
            for model, entry in zip(models, alone, strict=True):
                model["attributes"][column] = entry
    unnumbered = [file.name for file in files if not file.has_ids]
    matched = [f"{listed(unnumbered)}: no ids, so rows are matched by their number"] if unnumbered else []
    notes = [*notes, *(note for file in files for note in file.notes), *matched]
    return ModelComparison(
        headline=headline(models, differences),
        items=int(aligned.item.max()) + 1,
        task_metric=None if not aligned.has_labels else "macro_f1" if aligned.has_sets else "accuracy",
        models=models,
        differences=differences,
        warnings=[doubt["message"] for doubt in as_warnings(notes)]
        + warnings(models, differences, files, aligned),
        notes=plain_notes(notes),
    )


@dataclass(frozen=True, eq=False)
class _Pairing:
    """What stays the same however the items are grouped. `scores` are the task scores of sampling."""

    files: Sequence[ModelFile]
    scores: Sequence[float]
    constraints: Constraints
    seed: int

    def measure(
        self,
        audits: Sequence[Json],
        aligned: Aligned,
        reference: Reference,
        training: tuple[Answers, Floats] | None,
        attribute: str | None,
    ) -> tuple[list[Json], list[Json]]:
        """The entries of `models` and of `differences`."""
        band = Shares.over_groups(reference, self.constraints, aligned.labels, aligned.groups)
        bootstrap = paired.PairedBootstrap(aligned, band.target, seed=self.seed)
        sets = Combinations(aligned, *training, self.constraints) if training else None
        # Without the true groups, predicted ones would be guessed from the model's own output.
        predicted_only = not aligned.has_groups and any(file.group_predicted for file in self.files)
        leaks = None if predicted_only else leakages(aligned, self.seed)

        models, draws = [], []
        for m, (audit, answers) in enumerate(zip(audits, aligned.models, strict=True)):
            table = aligned.table(answers)
            checked = band.checked(table)
            draws.append(bootstrap.resample(answers, checked))
            sampled = audit["comparisons"]["distribution"]
            single = None if aligned.has_sets else multi_attribute(band.target, table, checked)
            models.append(
                {
                    "name": self.files[m].name,
                    "task_score": number(float(draws[m].task_score[0])),
                    "sampled": sampled and {**sampled, "task_score": number(self.scores[m])},
                    "multi_attribute": sets.figures(answers) if sets else single,
                    "leakage": leaks and _leakage_entry(leaks[m]),
                    **audit,
                }
            )
        differences = [
            {
                "baseline": self.files[a].name,
                "model": self.files[b].name,
                "attribute": attribute,
                **paired.differences(draws[a], draws[b]),
                "leakage": leaks and _leakage_difference(leaks[a], leaks[b]),
            }
            for a, b in combinations(range(len(models)), 2)
        ]
        return models, differences


def _tally(file: ModelFile, aligned: Aligned, m: int, blind: bool) -> tuple[Tally, float]:
    """The model's counts, and the task score of sampling from it."""
    answers = aligned.models[m]
    stand_in = "P(group)" if answers.membership is not None else "true group" if blind else None
    facts: Json = {"group_predicted": file.group_predicted, "sampled": aligned.sampled, "blind": stand_in}
    if answers.membership is None:
        tally = Tally.of(aligned.decisions(answers), aligned.truth, aligned.weights, **facts)
    else:
        tally = Tally.of_chances(
            (aligned.labels, aligned.groups),
            answers.on.toarray(),
            answers.membership,
            aligned.truth,
            aligned.weights,
            multi_label=answers.multi_label,
            **facts,
        )
    counts, score = expected(file, aligned, m)
    for each in counts:
        tally = tally.with_expected(each)
    return tally, score


def _leakage_entry(leak: Leakage) -> Json:
    return {
        "model": leak.model,
        "data": leak.data,
        "amplification": leak.amplification,
        "interval": [*leak.interval],
    }


def _leakage_difference(first: Leakage, second: Leakage) -> Json:
    return paired.difference(second.amplification - first.amplification, *difference_interval(first, second))
