"""`rba apply`: use a saved rule on new items, in little memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rba.cli.options import READING, options, stated
from rba.cli.output import given_inputs
from rba.cli.shell import EXIT_NOT_MET, console, json_option, overwrite_option, print_json, stages
from rba.core.errors import InputError
from rba.files.output import STANDARD_STREAM, check_writable, staged_file
from rba.inputs.new_items import stream_items

if TYPE_CHECKING:
    from rba.inputs.options import ReadOptions
    from rba.rule import Rule
    from rba.rule.decoding import PartOutput
    from rba.structures.base import Output

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("rule_file", metavar="RULE", type=_PATH)
@click.option(
    "--scores", required=True, type=_PATH, metavar="FILE", help="New scores, or a folder of shards."
)
@click.option(
    "--out",
    required=True,
    type=_PATH,
    metavar="FILE",
    help="Write the predictions here as CSV; - prints them.",
)
@click.option(
    "--probabilities",
    type=_PATH,
    metavar="FILE",
    help="For a rule of --mode distribution, write those here too.",
)
@click.option(
    "--state",
    type=_PATH,
    metavar="FILE",
    help="Decide as a stream, which keeps the rule's limits after every item. This SQLite file remembers.",
)
@click.option(
    "--period", metavar="NAME", help="With --state: count afresh, unless this is the current period."
)
@click.option(
    "--max-loss", type=float, metavar="X", help="With --state: the most score that one item may give up."
)
@click.option(
    "--unknown",
    type=click.Choice(["error", "pass"]),
    help="With --state: refuse a label or group that the rule lacks (the default), or let its item through.",
)
@options(*READING, "labels", but=("count",))
@overwrite_option
@json_option
def command(
    rule_file: Path,
    scores: Path,
    out: Path,
    probabilities: Path | None,
    state: Path | None,
    overwrite: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Decide for new items with the rule.json that `rba calibrate --out` wrote.

    Without --state each item is decided alone, and no ratio is promised. With it an item's answer depends on
    those before it, the limits hold after each, and the exit status is 3 if they do not at the end. The rule
    knows its id, group and score columns, the kind of score and the decision thresholds.

    \b
    Examples:
      rba apply fixed/rule.json --scores new.csv --out predictions.csv
      rba apply fixed/rule.json --scores monday.csv --out monday-decided.csv --state state.db
    """
    from rba.calibration.outcome import Changes
    from rba.inputs.options import ReadOptions
    from rba.report.summaries import apply_report, stream_report
    from rba.rule import Rule

    streaming = {name: given.pop(name) for name in ("period", "max_loss", "unknown")}
    options = ReadOptions(**stated(given))
    rule, changes = Rule.load(rule_file), Changes()
    targets = [out] if probabilities is None else [out, probabilities]
    _check_targets(targets, overwrite, as_json)
    if probabilities is not None and rule.mode != "distribution":
        raise InputError(
            f"{rule_file}: gives decisions, not probabilities: calibrate with --mode distribution"
        )
    _check_state(state, targets, streaming)

    with stages() as tell, ExitStack() as files:

        def seen(own: Output, output: Output) -> None:
            changes.add(own, output)
            tell(f"{changes.items:,} items")

        staged = [files.enter_context(staged_file(path, overwrite=overwrite)) for path in targets]
        if state is None:
            notes, stream = _decide_alone(rule, scores, options, staged, seen), None
        else:
            from rba.streaming.applying import apply_stream

            notes, stream = apply_stream(rule, state, scores, options, staged[0], seen, **streaming)
            if rule.fitted.get("weighted"):
                notes = [*notes, "The rule was fitted with weights, and a stream counts each item once"]

    summary: dict[str, Any] = {
        "format": "rba-apply",
        "format_version": 1,
        "items": changes.items,
        "ungrouped": changes.ungrouped,
        **changes.to_dict(),
        "stream": stream,
        "notes": notes,
    }
    if as_json:
        print_json(summary)
    else:
        screen, report = console(stderr=STANDARD_STREAM in targets), stream_report if stream else apply_report
        screen.print(report(summary, group_known=rule.group_known, positive=rule.positive))
        screen.print(f"\nWrote {' and '.join(map(str, targets))}")
    if stream and stream["met"] is False:
        click.get_current_context().exit(EXIT_NOT_MET)


def _decide_alone(
    rule: Rule, scores: Path, options: ReadOptions, staged: list[Path], seen: Callable[[Output, Output], None]
) -> list[str]:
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

    write_outputs(decided(), staged[0], staged[1] if len(staged) > 1 else None)
    return notes


def _check_state(state: Path | None, targets: list[Path], streaming: dict[str, Any]) -> None:
    if state is None:
        if given := next((name for name, value in streaming.items() if value is not None), None):
            raise InputError(
                f"--{given.replace('_', '-')} is for a stream: add --state FILE, or leave it out"
            )
    elif state == STANDARD_STREAM or any(state.resolve() == path.resolve() for path in targets):
        raise InputError(f"{state}: cannot be the state, which is a file of its own: name another")


def _check_targets(targets: list[Path], overwrite: bool, as_json: bool) -> None:
    if as_json and STANDARD_STREAM in targets:
        raise InputError("--json and - would both write to standard output: name a file, or leave out --json")
    for i, path in enumerate(targets):
        if path.suffix.lower() in (
            ".parquet",
            ".pq",
            ".jsonl",
            ".json",
            ".npz",
            ".tsv",
            ".gz",
            ".xlsx",
            ".feather",
            ".arrow",
            ".bz2",
            ".zst",
            ".xz",
            ".zip",
        ):
            raise InputError(f"{path}: would hold CSV: end its name in .csv")
        if any(path.resolve() == other.resolve() for other in targets[:i]):
            raise InputError(f"{path}: is named twice, and one would replace the other: name another output")
    files = [path for path in targets if path != STANDARD_STREAM]
    check_writable(files, overwrite=overwrite, inputs=given_inputs())
