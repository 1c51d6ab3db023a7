"""The options that the commands share. Each is a keyword of the public functions, under the same name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from rba.cli.shell import COMMON, Decorator, json_option, overwrite_option, section, seed_option
from rba.constraints.families import FAMILIES
from rba.core import defaults
from rba.core.errors import InputError
from rba.examples import EXAMPLES

PATH = click.Path(path_type=Path)

OPTIONS: dict[str, Decorator] = {"seed": seed_option, "overwrite": overwrite_option, "as_json": json_option}
SECTIONS: dict[str, list[str]] = {}


def _declare(title: str, **declared: dict[str, Any]) -> list[str]:
    for name, settings in declared.items():
        flag = f"--{name.replace('_', '-')}"
        OPTIONS[name] = click.option(flag, show_default="default" in settings, **settings)
    SECTIONS[title] = list(declared)
    return SECTIONS[title]


def _text(metavar: str, help: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **more}


def _column(help: str, **more: Any) -> dict[str, Any]:
    return _text("COLUMN", help, **more)


def _file(help: str, metavar: str = "FILE") -> dict[str, Any]:
    return _text(metavar, help, type=PATH)


def _flag(help: str) -> dict[str, Any]:
    return {"is_flag": True, "help": help}


def _number(default: float, help: str) -> dict[str, Any]:
    return _text("N" if isinstance(default, int) else "X", help, default=default)


def _choice(choices: Sequence[str], help: str) -> dict[str, Any]:
    return {"type": click.Choice(choices), "help": help}


FILES = _declare(
    "Which files to read",
    scores=_file("The model's scores: a table, or a folder of shards."),
    reference=_file("The training data, as rows, counts or target shares."),
    data=_file("A corpus folder, in which train.* is the reference and SPLIT.* holds the scores.", "DIR"),
    split=_text("NAME", f"The split of the corpus folder to use.  [default: {defaults.SPLIT}]"),
    example=_choice(list(EXAMPLES), "A built-in corpus. With no input at all, the census is used."),
)

COLUMNS = _declare(
    "What the columns mean",
    group=_column("Each item's group. Repeat it for an intersection.  [default: group]", multiple=True),
    edges=_text(
        "[COLUMN=]A,B", "Cut a numeric group column, such as age, into bands at these values.", multiple=True
    ),
    within=_column(
        "Hold every requirement inside each value of this column, such as the job. It may repeat.",
        multiple=True,
    ),
    each_group=_flag("Check each --group column on its own, in place of their intersection."),
    label=_column("The labels.  [default: label or labels]"),
    id=_column("Each item's id.  [default: id, or else the row number]"),
    true_label=_column("The true labels.  [default: true_label or true_labels, if there is one]"),
    true_group=_column("The true groups.  [default: true_group, if there is one]", multiple=True),
    weight=_column("Each item's weight, such as a survey weight."),
    count=_column("How many items each row stands for.  [default: count, if there is one]"),
    blind=_flag("Decide without the group, from columns that hold the probability of each group."),
    ignore=_column("Leave this column out. It may repeat.", multiple=True),
    missing=_text("TEXT", "A group or label, such as NA, that means an empty cell.", multiple=True),
    header=_text("A,B,...", "The names of the columns, for files without a header row."),
    multi_label=_flag("An item may have any number of labels."),
    case_sensitive=_flag("Keep apart labels that differ only in case."),
)

SCORES = _declare(
    "What the scores mean",
    score_column=_column("The one column of scores, for a yes/no decision or --continuous."),
    positive=_text("LABEL", "The label that a yes/no score is for, or whose selection rate is checked."),
    query=_column("Rank the rows that share a value of this column, as the candidates of one query."),
    top=_text("K", "With --query, how many candidates each query shows.", type=int),
    continuous=_flag("The score is a number that is used as it is, such as a price or a risk."),
    score_prefix=_text("TEXT", "The text that stands before the label in each score column's name."),
    score_kind=_choice(
        ["auto", "probability", "logit", "points", "decision"],
        "What the scores are. Points, such as credit scores, need --decision-threshold.  [default: auto]",
    ),
    decision_threshold=_text(
        "X|FILE",
        "The probability, or the number of points, above which the deployed model says yes; or a "
        "label,threshold table.",
    ),
    lower_is_better=_flag("A low score, and not a high one, stands for the positive label."),
    trust_scores=_flag("Accept scores that clearly run against the true labels."),
)

REQUIREMENTS = _declare(
    "What is required",
    require=_text(
        "NAME=VALUE",
        "A requirement and its limit, such as impact=0.8. It may repeat. With it, only what is named is "
        f"required. The names: {'; '.join(f'{name} ({each.title})' for name, each in FAMILIES.items())}.",
        multiple=True,
    ),
    margin=_text(
        "X",
        "How far a group's share of a label may lie from its share in the reference.  "
        f"[default: {defaults.MARGIN}, unless there is a --require]",
        type=float,
    ),
    total=_text(
        "LABEL=N|LABEL=A..B|keep",
        "How many items get a label. 'keep' holds each total where the model had it. It may repeat.",
        multiple=True,
    ),
    favorable=_text("LABEL", "The label that people want, such as hired. The impact ratio is taken of it."),
    adverse=_text(
        "LABEL", "The label that is a harm, such as flagged. The impact ratio is taken of being spared it."
    ),
    no_amplification=_flag("No label may end up more skewed than it is in the reference."),
    labels=_file("Check only these labels, one on each line. They also name a list of scores, in its order."),
    against=_choice(
        ["training", "reweighted", "truth"],
        "Compare shares with the reference as it is, with the reference reweighted to these items' mix of "
        "groups, or with their own true labels.  [default: training]",
    ),
    min_group=_number(defaults.MIN_GROUP, "A group with fewer items than this counts as small."),
    min_count=_number(defaults.MIN_COUNT, "The training examples that a label needs to be checked."),
    min_predicted=_number(defaults.MIN_PREDICTED, "The predictions that a label needs to be checked."),
    min_keep=_number(defaults.MIN_KEEP, "The fraction of its predictions that a checked label must keep."),
    max_growth=_number(defaults.MAX_GROWTH, "The factor by which an unchecked label may grow, or inf."),
)

SOLVING = _declare(
    "How to solve",
    objective=_choice(
        ["likelihood", "accuracy"],
        "Maximise the summed log-probabilities, or the summed probabilities.  "
        "[default: accuracy once a rate is required, unless most probabilities round to 0 or 1]",
    ),
    solver=_choice(
        ["dual", "subgradient"],
        "subgradient is the paper's loop, which is slower and cannot split ties.  [default: dual]",
    ),
    time_limit=_text(
        "SECONDS",
        "Stop a search after this long, with the best result so far.",
        default=defaults.TIME_LIMIT,
        type=click.FloatRange(0),
    ),
    scheduler=_text("ADDRESS", "Run the passes over shards on this Dask cluster."),
    mode=_choice(
        ["decision", "distribution"],
        "distribution constrains expected counts, and writes adjusted probabilities.  [default: decision]",
    ),
    check=_flag("Verify the answer with OR-Tools, within a time limit of its own."),
)

RULE = _declare(
    "The rule for new items",
    holdout=_text(
        "SPLIT|FILE",
        "Also measure the rule on these other items, which it has not seen. The exit status is 3 if it "
        "misses there by more than sampling error.",
    ),
    aim=_text(
        "[inside|edge]",
        "Where the rule aims: inside the limits (the default), so that new items meet them too, or at their "
        "edge, which costs less and holds on new items about half of the time.",
        type=click.Choice(["inside", "edge"]),
    ),
    min_probability=_text(
        "P",
        "Exit with 3 unless the estimated chance that the rule holds on new items reaches P, such as 0.9.",
        type=float,
    ),
    confidence=_text(
        "LEVEL",
        "Certify that the rule meets the requirements in the population with this confidence, such as 0.95. "
        "The exit status is 3 if it cannot be certified.",
        type=float,
    ),
)

PREDICTIONS = _declare(
    "Decisions that were already made",
    predictions=_file(
        "A table of decisions and groups, or of their counts. Beside --scores or --split, its rows are "
        "matched to those items by id."
    ),
    prediction=_column("The predicted labels, in a table whose label column holds the true ones."),
)

OUTPUT = _declare(
    "Output",
    out=_file("Write the results, with summary.json and report.html, in this folder.", "DIR"),
    show_small=_flag("Let report.html show the figures of groups of under 5 people."),
    plots=_choice(["png", "svg"], "Also save the report's plots, in plots/ under --out."),
    verbose=_flag("Print every row and caution, and the details, past the first screen."),
)
OUTPUT += ["overwrite", "as_json"]

KINDS = ("continuous", "query", "top")
"""The options that say that the outputs are no labels."""

READING = [name for name in (*COLUMNS, *SCORES) if name not in KINDS]


def options(*names: str, but: Sequence[str] = (), common: Sequence[str] = ()) -> Decorator:
    """Add shared options to a command, each in its section of `--help`. The `common` ones stand first."""
    titles = {name: title for title, members in SECTIONS.items() for name in members}
    chosen = [name for name in dict.fromkeys((*common, *names)) if name not in but]

    def add(command: Any) -> Any:
        for name in reversed(chosen):
            title = COMMON if name in common else titles.get(name)
            command = (section(title, OPTIONS[name]) if title else OPTIONS[name])(command)
        return command

    return add


def stated(given: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave, as the public functions take them. The others keep their defaults."""
    source = click.get_current_context().get_parameter_source
    return {
        name: _PARSERS[name](value) if name in _PARSERS else value
        for name, value in given.items()
        if source(name) is not ParameterSource.DEFAULT
    }


def numbers(option: str, text: str, form: str, separator: str = ",") -> list[float]:
    try:
        return [float(each) for each in text.split(separator)]
    except ValueError:
        raise InputError(f"cannot read {text!r} in {option}: write {form}") from None


def _pairs(option: str, texts: Sequence[str], form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        # A label may hold the sign, as in <=50K.
        name, _, value = (part.strip() for part in text.rpartition("="))
        if not name:
            raise InputError(f"cannot read {option} {text!r}: write {form}")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name!r} twice, as {pairs[name]} and {value}: keep one")
    return pairs


def _required(texts: Sequence[str]) -> dict[str, Any]:
    """Several limits for one name are a list, which only a sweep takes."""
    form = "NAME=VALUE, as in parity=0.05"
    limits = {name: numbers("--require", v, form) for name, v in _pairs("--require", texts, form).items()}
    return {name: each if len(each) > 1 else each[0] for name, each in limits.items()}


def _totals(texts: Sequence[str]) -> object:
    form = "LABEL=N, LABEL=A..B or keep, as in yes=500"
    if "keep" in texts:
        if len(set(texts)) > 1:
            raise InputError("--total keep holds every total: leave out the others, or write LABEL=keep")
        return "keep"
    totals: dict[str, object] = {}
    for label, value in _pairs("--total", texts, form).items():
        ends = [value] if value == "keep" else numbers("--total", value, form, "..")
        totals[label] = tuple(ends) if len(ends) > 1 else ends[0]
    return totals


def _labels(path: Path) -> tuple[str, ...]:
    from rba.inputs.rows import read_label_list

    return read_label_list(path)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "require": _required,
    "total": _totals,
    "labels": _labels,
    "header": lambda text: tuple(name.strip() for name in text.split(",")),
    "margins": lambda text: numbers("--margins", text, "fractions, as in 0.1,0.05"),
}
