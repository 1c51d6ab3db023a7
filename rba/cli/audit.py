"""`rba audit`: amplification and violations in predictions."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rba.cli.inputs import Inputs, corpus_options
from rba.cli.plots import plots_option
from rba.cli.provenance import provenance, verbose_option
from rba.cli.requirements import constraint_options, stated_constraints
from rba.cli.results import check_out, deliver, out_option
from rba.cli.shell import EXIT_NOT_MET, json_option, overwrite_option, seed_option
from rba.core.errors import InputError

if TYPE_CHECKING:
    from rba.auditing import Audit
    from rba.constraints.options import Constraints

against_option = click.option(
    "--against",
    type=click.Choice(["training", "reweighted", "truth"]),
    default="training",
    show_default=True,
    help="The reference as it is, reweighted to these items' mix of groups, or their own true labels.",
)


@click.command()
@click.option(
    "--predictions",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A table of labels and groups, or of their counts. Without it, the scores are decoded. "
    "With --split or --scores, its rows are matched to those items and their truth.",
)
@click.option(
    "--rule",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Audit by the requirements and the reference in this rule.json. With scores alone, its decisions.",
)
@corpus_options
@constraint_options
@against_option
@click.option(
    "--fail-on-violation",
    is_flag=True,
    help="Exit with 3 if a requirement is broken, and 2 if one cannot be checked.",
)
@click.option(
    "--ignore-inconclusive", is_flag=True, help="Fail only on violations that are beyond sampling noise."
)
@seed_option
@out_option
@plots_option
@overwrite_option
@json_option
@verbose_option
def command(
    predictions: Path | None,
    rule: Path | None,
    inputs: Inputs,
    constraints: Constraints,
    against: str,
    fail_on_violation: bool,
    ignore_inconclusive: bool,
    seed: int,
    out: Path | None,
    plots: str | None,
    overwrite: bool,
    as_json: bool,
    verbose: bool,
) -> None:
    """Measure whether predictions meet requirements, or are more skewed than the training data.

    Without --require, each label's group shares in the predictions are compared with those in the
    reference. A label violates when some share is further off than the margin.

    \b
    Examples:
      rba audit --split dev
      rba audit --reference train.csv --predictions predictions.csv --out audit
      rba audit --data corpus --split test --fail-on-violation
      rba audit --example income --require impact=0.8 --fail-on-violation
      rba audit --rule fixed/rule.json --predictions decisions.csv
    """
    from rba.report.terminal import audit_report

    if ignore_inconclusive and not fail_on_violation:
        raise InputError("--ignore-inconclusive changes only the exit status: add --fail-on-violation")
    check_out(out, plots, "rba-audit", overwrite=overwrite)
    try:
        audit = (
            _audit(predictions, inputs, constraints, against, seed)
            if rule is None
            else _audit_by_rule(rule, predictions, inputs, against, seed)
        )
    except InputError as error:
        if predictions is None or rule or not inputs.built_in or "the reference" not in str(error):
            raise
        raise InputError(f"{error} (without --reference or --data, it is the built-in census)") from error
    # Without a single group there is not even a share to show.
    if fail_on_violation or (audit.items and audit.ungrouped == audit.items):
        audit.require_checked()
    if out is not None or verbose:
        audit = replace(audit, provenance=provenance(inputs))
    deliver(
        audit, out, plots, overwrite=overwrite, as_json=as_json, report=partial(audit_report, verbose=verbose)
    )
    if fail_on_violation and (audit.conclusive if ignore_inconclusive else not audit.passed):
        click.get_current_context().exit(EXIT_NOT_MET)


def _audit_by_rule(path: Path, predictions: Path | None, inputs: Inputs, against: str, seed: int) -> Audit:
    from rba.auditing.traffic import audit_scores, audit_traffic, reference_of, refuse_beside_rule
    from rba.inputs.folder import read_corpus
    from rba.rule import Rule
    from rba.rule.new_scores import reading_options

    refuse_beside_rule([*stated_constraints(), *(["--reference"] if inputs.reference_file else [])])
    rule = Rule.load(path)
    if not (inputs.scores or inputs.split):
        if predictions is None:
            raise InputError(
                "--rule needs something to audit: pass --predictions FILE, --scores FILE or --split"
            )
        return audit_traffic(rule, predictions, inputs.options, seed=seed, against=against)
    scores, name = inputs.locate(None)
    corpus = read_corpus(reference_of(rule), scores, reading_options(rule, inputs.options), name=name)
    return audit_scores(rule, corpus, predictions, seed=seed, against=against)


def _audit(
    predictions: Path | None, inputs: Inputs, constraints: Constraints, against: str, seed: int
) -> Audit:
    from rba.auditing import audit_corpus, audit_outputs, audit_predictions

    notes: list[str] = []
    if predictions is None:
        if inputs.reference_file and not (inputs.data or inputs.scores):
            raise InputError("--reference needs something to audit: pass --predictions FILE or --scores FILE")
        corpus, parts = inputs.stream(notes)
        return audit_corpus(corpus, constraints, seed=seed, against=against, parts=parts, notes=notes)

    if inputs.split or inputs.scores:
        from rba.rule.predictions_file import read_outputs

        corpus = inputs.corpus()
        outputs = (
            (part, decisions) for part, decisions, _ in read_outputs(predictions, corpus, inputs.options)
        )
        return audit_outputs(corpus, outputs, constraints, seed=seed, against=against)

    reference, batches = inputs.predicted(notes)
    return audit_predictions(
        batches,
        reference,
        constraints,
        inputs.options,
        seed=seed,
        against=against,
        notes=notes,
    )
