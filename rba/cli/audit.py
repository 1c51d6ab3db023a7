"""`rba audit` and `rba bias`: measure a model's decisions, or the data itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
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
    numbers,
    options,
    stated,
)
from rba.cli.output import Delivery
from rba.cli.shell import COMMON, EXIT_NOT_MET, section
from rba.cli.sources import Sources
from rba.core import defaults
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
      rba audit --predictions hires.csv --group sex --positive hired --require impact=0.8
      rba audit --reference train.csv --predictions predictions.csv --out audit
      rba audit --data corpus --split test --fail-on-violation
      rba audit --rule fixed/rule.json --predictions decisions.csv
    """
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
    elif sources.needs_training and not {
        "reference",
        "scores",
        *KINDS,
        "positive",
        "favorable",
        "adverse",
    } & set(keywords):
        raise InputError(
            f"{sources.predictions}: has nothing to be compared with: give the training data with "
            "--reference, a limit such as --require parity=0.05, or --positive LABEL for selection rates"
        )
    result = rba.audit(**keywords)
    # Without a single group there is not even a share to show.
    if fail_on_violation or (result.items and result.ungrouped == result.items):
        result.require_checked()
    delivery.deliver(result)
    if fail_on_violation and (result.conclusive if ignore_inconclusive else not result.passed):
        click.get_current_context().exit(EXIT_NOT_MET)


@click.command()
@click.argument("table", metavar="FILE", type=PATH)
@section(
    COMMON,
    click.option("--target", required=True, metavar="COLUMN", help="The column that a model would predict."),
    click.option(
        "--attribute",
        required=True,
        multiple=True,
        metavar="COLUMN",
        help="A column that the target may be tied to. Repeat it to measure each, and their intersection.",
    ),
    click.option(
        "--bins", multiple=True, metavar="[COLUMN=]N", help="Put numbers into N equally full bands."
    ),
    click.option(
        "--edges", multiple=True, metavar="[COLUMN=]X,Y", help="Put numbers into bands that start at X and Y."
    ),
)
@section(
    "How to measure",
    click.option(
        "--threshold",
        default=defaults.BIAS_THRESHOLD,
        show_default=True,
        help="The magnitude above which a value counts as biased.",
    ),
    click.option("--base", type=click.Choice(["e", "2"]), help="e gives nats, and 2 bits.  [default: e]"),
    click.option("--smoothing", type=float, help="Add this to each count, so that no magnitude is infinite."),
)
@options("count", "missing", "header", *OUTPUT)
def bias(bins: Sequence[str], edges: Sequence[str], base: str | None, **given: Any) -> None:
    """Measure how strongly, and how widely, attributes are tied to a target in a table.

    A value's magnitude is the KL divergence of the target's distribution overall from its distribution
    given that value. Prevalence is the share of items whose value has a magnitude above the threshold.

    \b
    Examples:
      rba bias compas.csv --target score_text --attribute race
      rba bias loans.csv --target approved --attribute age --edges 25,45
    """
    asked, bands = stated(given), _bands(bins, edges)
    delivery = Delivery.take(asked)
    delivery.check("rba-bias")
    delivery.deliver(rba.bias(**asked, bins=bands, base=2 if base == "2" else math.e))


def _bands(bins: Sequence[str], edges: Sequence[str]) -> Any:
    found: dict[str, int | list[float]] = {}
    for text in edges:
        column, _, value = text.rpartition("=")
        found[column] = numbers("--edges", value, "it as 25,45 or age=25,45")
    for text in bins:
        column, _, value = text.rpartition("=")
        if not value.strip().isdecimal():
            raise InputError(f"cannot read --bins {text!r}: write it as 4 or age=4")
        found[column] = int(value)
    if len(found) < len(bins) + len(edges) or ("" in found and len(found) > 1):
        raise InputError("give each column its bins once, by name: --bins age=4 --edges income=1000,5000")
    return found.get("", found or None)
