"""`rba apply` and `rba export`: use a saved rule on a file of new items, or write it as SQL."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import rba
from rba.cli.options import PATH, READING, options, stated
from rba.cli.output import given_inputs
from rba.cli.shell import COMMON, EXIT_NOT_MET, console, overwrite_option, print_json, section, stages
from rba.cli.state import refuse_without_state, rule_argument, stream_options, take_stream_options
from rba.core.errors import InputError
from rba.files.output import STANDARD_STREAM, check_writable, staged_file

if TYPE_CHECKING:
    from rba.calibration.outcome import Changes
    from rba.inputs.options import ReadOptions
    from rba.rule import Rule
    from rba.rule.decoding import PartOutput
    from rba.serving.batch import StreamRun
    from rba.structures.base import Output


_NOT_CSV = "parquet pq jsonl json npz tsv gz xlsx feather arrow bz2 zst xz zip"


@click.command()
@rule_argument
@section(
    COMMON,
    click.option(
        "--scores", required=True, type=PATH, metavar="FILE", help="The new scores, or a folder of shards."
    ),
    click.option(
        "--out",
        required=True,
        type=PATH,
        metavar="FILE",
        help="Write the decisions here as CSV; - prints them.",
    ),
)
@stream_options
@click.option(
    "--probabilities",
    type=PATH,
    metavar="FILE",
    help="For a rule of --mode distribution, also write the adjusted probabilities here.",
)
@options(*READING, "query", "labels", "verbose", "overwrite", "as_json", but=("count",))
def apply(
    rule_file: Path | None,
    scores: Path,
    out: Path,
    probabilities: Path | None,
    state: str | None,
    allow_unmet: bool,
    verbose: bool,
    overwrite: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Decide new items with the rule.json that `rba calibrate --out` wrote.

    Without --state, each item is decided alone. With it, the items join a stream that keeps the rule's limits
    over all that it has decided, and the exit status is 3 if they do not hold at the end. A run that fails
    counts nothing. The rule remembers how its scores were read, so name a column only if it differs.

    \b
    Examples:
      rba apply fixed/rule.json --scores new.csv --out predictions.csv
      rba apply fixed/rule.json --scores monday.csv --out monday-decided.csv --state state.db
    """
    from rba.calibration.outcome import Changes
    from rba.inputs.options import ReadOptions
    from rba.report.summaries import terminal_report
    from rba.rule import Rule

    streaming, changes = take_stream_options(given), Changes()
    asked = stated(given)
    reading = ReadOptions(**{name: value for name, value in asked.items() if name != "query"})
    targets = [out] if probabilities is None else [out, probabilities]
    _check_targets(targets, state, overwrite, as_json)
    if state is None:
        refuse_without_state(rule_file, streaming)
        rule, run = Rule.load(str(rule_file)), None
    else:
        from rba.serving.batch import StreamRun
        from rba.serving.stream import rule_for

        rule = rule_for(rule_file, state)
        run = StreamRun(rule, state, out, overwrite, **streaming)
    rule.require_met(allow_unmet)
    if "query" in asked and not rule.top:
        raise InputError(
            "--query is for a rule that was fitted on rankings, and this one was not: leave it out"
        )
    if probabilities is not None and rule.mode != "distribution":
        raise InputError(
            "this rule gives decisions, and no probabilities: calibrate with --mode distribution"
        )

    with stages() as tell:

        def seen(own: Output, output: Output) -> None:
            changes.add(own, output)
            tell(f"{changes.items:,} items")

        if run is None and rule.continuous:
            notes, stream = _map_scores(rule, scores, asked, out, changes, overwrite), None
        elif rule.top:
            notes, stream = _rank(rule, scores, asked, out, changes, overwrite, run)
        elif run is None:
            notes, stream = _decide_alone(rule, scores, reading, targets, seen, overwrite), None
        else:
            notes, stream = run.decide(scores, reading, seen)

    summary: dict[str, Any] = {
        "format": "rba-apply",
        "format_version": 1,
        "items": changes.items,
        "ungrouped": changes.ungrouped,
        "group_known": rule.group_known,
        "positive": rule.positive,
        **changes.to_dict(),
        "stream": stream,
        "notes": notes,
    }
    if as_json:
        print_json(summary)
    else:
        screen = console(stderr=STANDARD_STREAM in targets)
        screen.print(terminal_report(summary, verbose=verbose))
        screen.print(f"\nWrote {' and '.join(map(str, targets))}")
    if stream and stream["met"] is False:
        click.get_current_context().exit(EXIT_NOT_MET)


def _decide_alone(
    rule: Rule,
    scores: Path,
    options: ReadOptions,
    targets: list[Path],
    seen: Callable[[Output, Output], None],
    overwrite: bool,
) -> list[str]:
    from rba.inputs.new_items import stream_items
    from rba.rule.decoding import decide
    from rba.rule.predictions_file import write_outputs

    notes, parts = stream_items(rule, scores, options)

    def decided() -> Iterator[PartOutput]:
        first = 0
        for part in parts:
            answer = decide(rule, part, first)
            seen(part.structure.decode(), answer.output)
            first += len(part.structure)
            yield answer

    with ExitStack() as files:
        out, *more = (files.enter_context(staged_file(path, overwrite=overwrite)) for path in targets)
        write_outputs(decided(), out, more[0] if more else None)
    return notes


def _map_scores(
    rule: Rule, scores: Path, reading: dict[str, Any], out: Path, changes: Changes, overwrite: bool
) -> list[str]:
    from rba.inputs.continuous import READING, read_scored, refuse_others
    from rba.rule.predictions import AdjustedScores

    refuse_others(reading, READING)
    items = read_scored(scores, rule, **reading)
    new = AdjustedScores(rule.adjusted(items.scores, items.group.codes), items.group, items.ids)
    new.to_csv(out, overwrite=overwrite)
    changes.items, changes.ungrouped = len(new), int((items.group.codes < 0).sum())
    changes.changed = int((new.scores != items.scores).sum())
    return list(items.notes)


def _rank(
    rule: Rule,
    scores: Path,
    reading: dict[str, Any],
    out: Path,
    changes: Changes,
    overwrite: bool,
    run: StreamRun | None,
) -> tuple[list[str], dict[str, Any] | None]:
    from rba.inputs.continuous import refuse_others
    from rba.inputs.ranking import READING
    from rba.rule.ranking import Ranks, queries_for, ranks_under

    refuse_others(reading, READING, "rankings")
    queries = queries_for(rule, scores, **reading)
    if run is None:
        ranks, stream = ranks_under(rule, queries), None
        Ranks(queries, ranks).to_csv(out, overwrite=overwrite)
    else:
        decided, stream = run.rank(queries)
        ranks = decided.ranks
    changes.items, changes.ungrouped = len(ranks), int((queries.ranking.group < 0).sum())
    changes.changed = int((ranks != queries.ranking.decode()).sum())
    return list(queries.notes), stream


def _check_targets(targets: list[Path], state: str | None, overwrite: bool, as_json: bool) -> None:
    if as_json and STANDARD_STREAM in targets:
        raise InputError("--json and - would both write to standard output: name a file, or leave out --json")
    for i, path in enumerate(targets):
        if path.suffix.lower()[1:] in _NOT_CSV.split():
            raise InputError(f"{path} would hold CSV: end its name in .csv")
        if any(path.resolve() == other.resolve() for other in targets[:i]):
            raise InputError(f"{path} is named twice, and one would replace the other: name another output")
        if state is not None and str(path.resolve()).removesuffix("-wal") == str(Path(state).resolve()):
            raise InputError(f"{path} is named as an output and as the state, which is a file of its own")
    files = [path for path in targets if path != STANDARD_STREAM]
    check_writable(files, overwrite=overwrite, inputs=given_inputs())


@click.command()
@click.argument("rule", type=PATH)
@section(
    COMMON,
    click.option("--to", type=click.Choice(["sql"]), default="sql", show_default=True, help="The language."),
    click.option(
        "--dialect", type=click.Choice(["sqlite", "postgres", "duckdb"]), required=True, help="The database."
    ),
    click.option("--table", metavar="NAME", required=True, help="The table or view that holds the scores."),
    click.option(
        "--out", type=PATH, metavar="FILE", default="-", help="Where to write.  [default: the screen]"
    ),
    overwrite_option,
)
@section(
    "Columns that are not named as they were in calibration",
    click.option("--id", metavar="COLUMN", help="Each item's id."),
    click.option("--group", metavar="COLUMN", multiple=True, help="Each group column, in the rule's order."),
    click.option(
        "--within", metavar="COLUMN", multiple=True, help="Each stratum column, in the rule's order."
    ),
    click.option(
        "--score-column",
        metavar="COLUMN",
        multiple=True,
        help="The score of a yes or no, or else each label's score, in the rule's order.",
    ),
)
@click.option("--allow-unmet", is_flag=True, help="Export a rule whose calibration did not meet its limits.")
def export(rule: Path, to: str, out: Path, overwrite: bool, **options: Any) -> None:
    """Write a rule as one SQL query, which gives each row's id and label.

    The label is the one that rba apply gives. It is null for a row that rba apply would refuse.

    \b
    Example:
      rba export fixed/rule.json --to sql --dialect postgres --table applicants --out decide.sql
    """
    from rba.files.output import staged_file

    query = rba.Rule.load(rule).to_sql(**options)
    with staged_file(out, overwrite=overwrite, inputs=[rule]) as stage:
        stage.write_bytes(query.encode())
