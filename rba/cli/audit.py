"""`rba audit` and `rba compare`: measure the decisions of one model, or of several."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import rba
from rba.cli.options import (
    FILES,
    KINDS,
    OUTPUT,
    PATH,
    PREDICTIONS,
    READING,
    REQUIREMENTS,
    options,
    stated,
)
from rba.cli.output import Delivery
from rba.cli.shell import COMMON, EXIT_NOT_MET, section
from rba.cli.sources import Sources
from rba.core.errors import InputError


@click.command()
@options(
    *(*FILES, *PREDICTIONS, *READING, *KINDS, *REQUIREMENTS, *OUTPUT, "seed"),
    common=("predictions", "scores", "group", "positive", "require", "reference", "margin", "out"),
)
@section(
    COMMON,
    click.option(
        "--fail-on-violation",
        is_flag=True,
        help="Exit with 3 if a requirement is broken, and with 2 if one cannot be checked.",
    ),
)
@click.option(
    "--ignore-inconclusive", is_flag=True, help="Fail only on violations that sampling error cannot explain."
)
@click.option(
    "--rule",
    type=PATH,
    metavar="FILE",
    help="Audit by the requirements and the reference in this rule.json. Scores are decided by the rule.",
)
def audit(fail_on_violation: bool, ignore_inconclusive: bool, **given: Any) -> None:
    """Measure whether a model's decisions meet requirements, or are more skewed than its training data.

    Give the decisions with --predictions, or the model's scores with --scores. Without --require, each
    group's share of every label is compared with its share in the reference.

    \b
    Examples:
      rba audit --predictions hires.csv --group sex --group race
      rba audit --predictions hires.csv --group sex --positive hired --require impact=0.8
      rba audit --reference train.csv --predictions predictions.csv --out audit
      rba audit --data corpus --split test --fail-on-violation
      rba audit --rule fixed/rule.json --predictions decisions.csv
    """
    from rba.auditing.selection import evident_yes

    if ignore_inconclusive and not fail_on_violation:
        raise InputError("--ignore-inconclusive changes only the exit status: add --fail-on-violation")
    asked = stated(given)
    sources, delivery = Sources.take(asked), Delivery.take(asked)
    by_rule = "rule" in asked
    if by_rule and not (sources.predictions or sources.scores or sources.split):
        raise InputError("--rule needs something to audit: pass --predictions FILE, --scores FILE or --split")
    if sources.reference and not (sources.predictions or sources.scores or sources.data):
        raise InputError("--reference needs something to audit: pass --predictions FILE or --scores FILE")
    with_scores = sources.predictions is None
    delivery.check(
        "rba-audit", ["selection.csv"], inputs=list(sources.files(with_scores=with_scores).values())
    )
    keywords = sources.keywords(asked, with_scores=with_scores)
    if by_rule:
        # A folder's training data gives way to the rule's own reference.
        keywords |= {"rule": rba.Rule.load(asked["rule"]), "reference": sources.reference}
    result = rba.audit(**keywords)
    stating = {"rule", "reference", "scores", *KINDS, "positive", "favorable", "adverse"} & set(keywords)
    labels = [each["label"] for each in result.labels]
    if sources.needs_training and not stating and not evident_yes(labels):
        raise InputError(
            f"{sources.predictions}: has nothing to be compared with: give the training data with "
            "--reference, a limit such as --require parity=0.05, or --positive LABEL for selection rates"
        )
    # Without a single group there is not even a share to show.
    if fail_on_violation or (result.items and result.ungrouped == result.items):
        result.require_checked()
    delivery.deliver(result)
    if fail_on_violation and (result.conclusive if ignore_inconclusive else not result.passed):
        click.get_current_context().exit(EXIT_NOT_MET)


@click.command()
@click.argument("models", nargs=-1, required=True, type=PATH, metavar="A B ...")
@options(
    *("reference", "prediction", *READING, *REQUIREMENTS, *OUTPUT, "seed"),
    but=("decision_threshold", "total", "within", "min_keep", "max_growth"),
    common=("reference", "group", "positive", "require", "out"),
)
@section(
    COMMON,
    click.option("--names", metavar="A,B,...", help="What to call the models.  [default: from their paths]"),
    click.option(
        "--decision-threshold",
        "thresholds",
        multiple=True,
        metavar="X|FILE",
        help="The score above which a model says yes. Give it once, or once for each model in order.",
    ),
)
def compare(models: tuple[Path, ...], names: str | None, thresholds: tuple[str, ...], **given: Any) -> None:
    """Audit several models or checkpoints on the same items, and say which differences are beyond noise.

    Each of A, B, ... holds scores or predictions, or is the --out folder of `rba calibrate`. Rows are matched
    by id, or else by their number, and the truth, weights and groups of any one serve all. Give the training
    data with --reference to compare amplification, or --require to compare the gaps between groups.

    \b
    Examples:
      rba compare --reference train.csv small.csv large.csv --out comparison
      rba compare old.csv new.csv --group sex --positive hired --require impact=0.8
    """
    from rba.auditing.comparison import FORMAT, named

    asked = stated(given)
    delivery = Delivery.take(asked)
    delivery.check(FORMAT, inputs=[Path(each) for each in thresholds if Path(each).is_file()])
    called = list(named(models)) if names is None else [name.strip() for name in names.split(",")]
    if not len(called) == len(set(called) - {""}) == len(models):
        raise InputError(
            f"--names needs a name of its own for each of the {len(models)} models, with commas between"
        )
    sources = dict(zip(called, models, strict=True))
    delivery.deliver(rba.compare(sources, decision_threshold=thresholds or None, **asked))
