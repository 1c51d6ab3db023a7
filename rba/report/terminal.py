"""An audit in the terminal, in blocks that other commands reuse. Each fits 80 columns.

A block with nothing to say is None, and `stack` leaves it out.
"""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from rba.auditing.results import COMPARISONS, Audit, Json
from rba.auditing.words import listed, percent, plural

MOST_GROUPS = 12
STATUS_STYLES = {"within": "green", "inconclusive": "yellow", "outside": "red", "unchecked": "dim"}


def plain(text: str, style: str = "") -> Text:
    """Text from outside: never markup, and with control characters spelled out."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return Text(text, style=style)


def table(*headers: str, left: int = 1) -> Table:
    """The house table. The first `left` columns hold names, and the others figures."""
    result = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="bold"
    )
    for i, header in enumerate(headers):
        lines = Text("\n").join(plain(line) for line in header.split("\n"))
        result.add_column(lines, justify="left" if i < left else "right", overflow="fold")
    return result


def stack(*blocks: RenderableType | None) -> Group:
    """The blocks, with a blank line between them."""
    spaced = [line for block in blocks if block is not None for line in (block, Text())]
    return Group(*spaced[:-1])


def render_text(renderable: RenderableType, width: int = 80) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=width, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def audit_report(audit: Audit) -> Group:
    """All that `rba audit` prints."""
    return stack(
        notes(audit.notes),
        verdict(audit),
        comparisons(audit),
        worst_labels(audit),
        group_rates(audit),
        unchecked(audit),
        warnings(audit),
    )


def verdict(audit: Audit) -> RenderableType:
    colour = "green" if audit.passed else "red" if audit.conclusive else "yellow"
    words = audit.verdict
    return Group(
        plain(words["headline"], f"bold {colour}"), plain(words["coverage"]), plain(words["meaning"])
    )


def totals(audits: Mapping[str, Audit]) -> RenderableType:
    """The totals of several audits, a column each."""
    result, each = table("", *audits), list(audits.values())
    result.add_row("Violations", *(f"{a.violations:,} of {a.constrained:,}" for a in each))
    if any(a.constraints["no_amplification"] for a in each):
        result.add_row("Above their cap", *(f"{a.above_cap:,}" for a in each))
    rows = (
        ("Amplification", "amplification", "+.3f"),
        ("Deviation", "deviation", ".3f"),
        ("Accuracy", "accuracy", ".2%"),
        ("Macro-F1", "macro_f1", ".2%"),
    )
    for name, key, spec in rows:
        values = [getattr(a, key) for a in each]
        if any(value is not None for value in values) and (key != "macro_f1" or each[0].multi_label):
            result.add_row(name, *(figure(value, spec) for value in values))
    return result


def comparisons(audit: Audit) -> RenderableType | None:
    """One audit's totals and intervals, above the figures that put them in scale."""
    if not audit.constrained:
        return None
    result = table("", "Violations", "Amplification", "Deviation")
    result.add_row("Predictions", *_total_cells(vars(audit)), style="bold")
    ends = audit.intervals
    if ends["amplification"] is not None:
        labels = [rate * audit.constrained for rate in ends["violation_rate"]]
        spans = _span(labels, ",.0f"), _span(ends["amplification"], "+.3f"), _span(ends["deviation"], ".3f")
        result.add_row("  95% interval", *spans, style="dim")
    for column, alone in audit.attributes.items():
        result.add_row(plain(f"  by {column} alone"), *_total_cells(vars(alone)))
    mix_matters = any(warning["code"] == "group_mix" for warning in audit.warnings)
    for key, caption in COMPARISONS.items():
        figures = audit.comparisons[key]
        if figures and figures["constrained"] and (mix_matters or key not in ("reweighted", "against_truth")):
            result.add_row(caption, *_total_cells(figures))
    if audit.chance is not None:
        result.add_row("Sampling noise alone", _span(audit.chance["interval"], ","), "", "")
    return Group(result, *_scores(audit))


def worst_labels(audit: Audit, after: Audit | None = None, limit: int = 8) -> RenderableType | None:
    """The labels furthest from the reference, clear violations first."""
    checked = [label for label in audit.labels if label["status"] != "unchecked"]
    if not checked:
        return None
    later = {} if after is None else {label["label"]: label for label in after.labels}
    rank = {"outside": 0, "inconclusive": 1, "within": 2}
    checked.sort(key=lambda label: (rank[label["status"]], -label["deviation"]))
    truth = after is None and audit.comparisons["true_labels"] is not None
    middle = ["Before", "After"] if after else ["Share", "95% range", *(["True"] if truth else [])]
    result = table("Label", "Group", "Reference", *middle, "Count", "", left=2)
    for label in checked[:limit]:
        group, last = label["worst_group"], later.get(label["label"], label)
        cell = label["groups"][group]
        cells = [figure(cell["reference_share"], ".1%"), figure(cell["share"], ".1%")]
        if after is not None:
            cells.append(figure(last["groups"][group]["share"], ".1%"))
        else:
            ends = cell["interval"]
            cells.append("-" if ends is None else f"{100 * ends[0]:.0f}-{ends[1]:.0%}")
            cells += [figure(cell["true_share"], ".1%")] if truth else []
        status = Text(last["status"], STATUS_STYLES[last["status"]])
        result.add_row(plain(label["label"]), plain(group), *cells, figure(last["count"], ",.0f"), status)
    _keep_whole(result, start=2)
    rest = f"and {plural(len(checked) - limit, 'more checked label')}, in --json and the report"
    return Group(result, Text(rest, "dim")) if len(checked) > limit else result


def group_rates(audit: Audit, after: Audit | None = None) -> RenderableType | None:
    """Each group's size, its rate of the label in focus, and its errors."""
    if audit.focus is None:
        return None
    audits = [audit] if after is None else [audit, after]
    focus = [next(label for label in a.labels if label["label"] == audit.focus)["groups"] for a in audits]
    groups = [{group["group"]: group for group in a.groups} for a in audits]
    names = sorted(groups[0], key=lambda name: -groups[0][name]["items"])[:MOST_GROUPS]
    suffixes = [""] if after is None else ["\nbefore", "\nafter"]
    columns = {
        "Mix": [groups[0][name]["share"] for name in names],
        "Reference\nmix": [groups[0][name]["reference_share"] for name in names] if after is None else [],
        "Reference\nrate": [focus[0][name]["reference_rate"] for name in names],
        **{
            f"Rate{s}": [cells[n]["selection_rate"] for n in names]
            for s, cells in zip(suffixes, focus, strict=True)
        },
    }
    if after is None:
        columns["False\npos."] = [focus[0][name]["false_positive_rate"] for name in names]
        columns["False\nneg."] = [focus[0][name]["false_negative_rate"] for name in names]
    for suffix, entries in zip(suffixes, groups, strict=True):
        columns[f"Errors{suffix}" if suffix else "All\nerrors"] = [entries[n]["error_rate"] for n in names]
    columns = {header: v for header, v in columns.items() if any(value is not None for value in v)}
    result = table("Group", "Items", *columns)
    for i, name in enumerate(names):
        rates = (figure(values[i], ".1%") for values in columns.values())
        result.add_row(plain(name), figure(groups[0][name]["items"], ",.0f"), *rates)
    _keep_whole(result, start=1)
    by = (
        "true group"
        if audit.group_accuracy is not None
        else "predicted group"
        if audit.basis == "predicted"
        else "group"
    )
    largest = (
        f" (the {MOST_GROUPS} largest of {len(audit.groups):,})" if len(audit.groups) > MOST_GROUPS else ""
    )
    return Group(plain(f"Rates of the label {audit.focus}, by {by}{largest}", "bold"), result)


def unchecked(audit: Audit) -> RenderableType | None:
    """The labels that were left out, by reason."""
    reasons: dict[str, list[str]] = {}
    for label in audit.labels:
        if label["reason"]:
            reasons.setdefault(label["reason"], []).append(label["label"])
    lines = [f"{plural(len(names), 'label')} {reason}: {listed(names)}" for reason, names in reasons.items()]
    return marked("Not checked:", lines, "bold")


def warnings(audit: Audit) -> RenderableType | None:
    return warning_lines([warning["message"] for warning in audit.warnings])


def warning_lines(messages: Sequence[str]) -> RenderableType | None:
    return marked("!", messages, "bold yellow", repeat=True)


def notes(lines: Sequence[str]) -> RenderableType | None:
    return marked("Note:", lines, "dim", repeat=True)


def marked(mark: str, lines: Sequence[str], style: str, *, repeat: bool = False) -> RenderableType | None:
    """Lines that wrap beside a mark."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for i, line in enumerate(lines):
        grid.add_row(Text(mark if repeat or not i else "", style), plain(line))
    return grid if lines else None


def figure(value: float | None, spec: str) -> str:
    """A number, or a dash for what is undefined. What rounds to zero has no minus sign."""
    return "-" if value is None else format(value, spec.replace(".", "z.") if spec.endswith("3f") else spec)


def _keep_whole(result: Table, start: int) -> None:
    """Let long names wrap before any figure does."""
    for column in result.columns[start:]:
        column.no_wrap = True


def _span(ends: Sequence[float], spec: str) -> str:
    return " to ".join(dict.fromkeys(figure(end, spec) for end in ends))


def _total_cells(figures: Json) -> list[str]:
    return [
        f"{figures['violations']:,} of {figures['constrained']:,}",
        figure(figures["amplification"], "+.3f"),
        figure(figures["deviation"], ".3f"),
    ]


def _scores(audit: Audit) -> list[Text]:
    scores = {"accuracy": audit.accuracy, "macro-F1": audit.macro_f1}
    if audit.basis == "predicted":
        scores["group accuracy"] = audit.group_accuracy
    task = [f"{name} {value:.2%}" for name, value in scores.items() if value is not None]
    directional = [
        f"{key.replace('_', ' ')} {figure(value, '+.3f')}"
        for key, value in audit.directional.items()
        if value is not None
    ]
    lines = [
        f"{title}: {', '.join(parts)}."
        for title, parts in (("Task", task), ("Directional amplification", directional))
        if parts
    ]
    if audit.skew is not None and audit.constrained > 2:
        lines.append(
            f"Checked labels: {percent(audit.skew['strong'])} are skewed over 2:1 in the reference, "
            f"{percent(audit.skew['amplified'])} are amplified."
        )
    return [Text(line, "dim") for line in lines]
