"""Reports that set runs side by side: one model at several limits, and several models on the same items."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rba.constraints.families import family_of
from rba.core.json_values import Json
from rba.core.words import plural, points
from rba.report.answer import odds, score_unit
from rba.report.canvas import AMBER, BLUE, GREY, INK, RED, as_percent, legend_below, short
from rba.report.document import (
    Cell,
    Document,
    Figure,
    Line,
    Panel,
    ReportTable,
    Section,
    Tone,
    amount,
    capital,
    figure,
    figures,
    joined,
    span,
)
from rba.report.findings import TASK_SCORES, cell_of, defined, family, limit_of, name_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS, MARKERS = (BLUE, RED, AMBER, INK), "osD^vP"
MOST_NAMES = 12
"""More models than this, such as a run's checkpoints, go by their numbers in the plot."""

_SKEW = (
    "Amplification is how much further the predictions lean to each label's majority group than the "
    "reference does. Deviation is how far a label's furthest group is off, on average."
)


def sweep_document(sweep: Json) -> Document:
    """What `rba sweep` reports. Its runs go from the loosest limit to the tightest."""
    runs, holdout, kind = sweep["runs"], sweep["holdout"], family_of(sweep["swept"])
    met = [run for run in runs if _is_met(run)]
    what = "the reference's shares" if kind.is_margin else f"the {kind.title}"
    headline = (
        f"On these {plural(sweep['items'], 'item')}, by {sweep['attribute'] or 'group'}, {what} can be met "
        f"at {len(met):,} of {plural(len(runs), 'margin' if kind.is_margin else 'limit')}"
    )
    if met:
        tightest = met[-1]["limit"]
        headline += f", the tightest being {points(tightest) if kind.is_margin else format(tightest, 'g')}"
    findings = [_held_out(runs)] if holdout else []
    if unmet := [f"{run['limit']:g} ({run['status']})" for run in runs if not _is_met(run)]:
        findings.append(
            Line(f"Not met at {', '.join(unmet)}: rba calibrate names what is in the way.", "outside")
        )
    tone: Tone = "within" if all(line.tone == "within" for line in findings) else "inconclusive"

    fitted = _sweep_columns(sweep, runs) | {"Score lost": ["", *(amount(run["score_lost"]) for run in runs)]}
    chances = [run.get("probability_met") for run in runs]
    fitted["Chance on new items"] = ["", *("" if each is None else odds(each) for each in chances)]
    caption = joined(
        "The chance is an estimate that the limit's rule holds." if set(chances) != {None} else "",
        _SKEW if kind.is_margin else "",
        f"The score lost is counted as {score_unit(sweep)}.",
    )
    spare = ("Amplification", "Deviation")
    tables = [ReportTable("runs", fitted, f"On these items ({sweep['corpus']})", caption, optional=spare)]
    if holdout:
        title = f"With each rule, on {plural(holdout['items'], 'new item')} ({holdout['corpus']})"
        tables.append(
            ReportTable(
                "holdout", _sweep_columns(sweep, [run["holdout"] for run in runs]), title, optional=spare
            )
        )
    bounds = {
        "Limit": figures(runs, "limit", "g"),
        "Status": [run["status"] for run in runs],
        "Score lost": [amount(run["score_lost"]) for run in runs],
        "No answer loses less than": [amount(run["score_lost_bound"]) for run in runs],
    }
    plot = Figure("sweep", partial(sweep_panels, sweep), "What each limit gains, and what it costs.")
    return Document(
        title=f"Sweep of {sweep['corpus']}",
        headline=Line(f"{headline}.", tone if met else "outside"),
        findings=[*findings, Line(joined(_sweep_cost(sweep, met[-1]) if met else "", _sweep_meaning(sweep)))],
        sections=[Section("result", "Each limit", [*tables, plot])],
        next_step=joined(
            "Choose a limit, and run rba calibrate with it to get its rule.",
            "" if holdout else "--holdout also tests each limit on other items.",
        ),
        details=lambda: [Section("solver", "The solver", [ReportTable("bounds", bounds, names=2)])],
    )


def _is_met(run: Json) -> bool:
    return run["status"] in ("optimal", "feasible") and run["after"]["passed"] is not False


def _swept(sweep: Json, audit: Json) -> Json:
    return next(finding for finding in audit["requirements"] if finding["name"] == sweep["swept"])


def _sweep_columns(sweep: Json, runs: Sequence[Json]) -> Json:
    kind, audits = family_of(sweep["swept"]), [runs[0]["before"], *(run["after"] for run in runs)]
    cells = [cell_of(_swept(sweep, audit)) for audit in audits]
    limits = ["Model", *figures(runs, "limit", "g")]
    columns: Json = {"Limit": limits, capital(kind.title): [cells[0]._replace(tone=None), *cells[1:]]}
    if kind.is_margin:
        had = (_swept(sweep, run["before"])["violations"] for run in runs)
        steps = (
            cell._replace(text=f"{count:,} -> {cell.text}")
            for count, cell in zip(had, cells[1:], strict=True)
        )
        columns = {
            "Margin": limits,
            "Labels outside": ["", *steps],
            "Amplification": figures(audits, "amplification", "+.3f"),
            "Deviation": figures(audits, "deviation", ".3f"),
        }
    if task := TASK_SCORES.get(sweep["task_metric"]):
        columns[task] = figures(audits, "task_score", _task_format(sweep))
    return columns | {"Decisions changed": ["", *figures(runs, "changed", ",")]}


def _held_out(runs: Sequence[Json]) -> Line:
    limits: dict[bool | None, list[str]] = {True: [], False: [], None: []}
    for run in runs:
        limits[run["holdout"]["after"]["passed"]].append(f"{run['limit']:g}")
    verbs = {True: "holds", False: "misses", None: "could not be checked"}
    parts = [
        f"{verbs[passed]} at {'all of them' if len(each) == len(runs) else ', '.join(each)}"
        for passed, each in limits.items()
        if each
    ]
    tone: Tone = "within" if len(limits[True]) == len(runs) else "inconclusive"
    return Line(f"On held-out items the rule {' and '.join(parts)}.", tone)


def _sweep_cost(sweep: Json, run: Json) -> str:
    text = f"The tightest changes {run['changed']:,} of {plural(sweep['items'], 'item')}."
    before, after = (run[when]["task_score"] for when in ("before", "after"))
    if before is None or sweep["task_metric"] is None:
        return text
    spec = _task_format(sweep)
    return f"{text} {TASK_SCORES[sweep['task_metric']]} goes from {before:{spec}} to {after:{spec}}."


def _task_format(sweep: Json) -> str:
    return {"rmse": ",.4g", "ndcg": ".4f"}.get(sweep["task_metric"], ".2%")


def _sweep_meaning(sweep: Json) -> str:
    audit = sweep["runs"][0]["after"]
    meaning = defined([_swept(sweep, audit)]) or (
        "The margin is how far a group's share of a label may lie from the reference. Meeting it keeps the "
        "reference's skew, which is not the same as fair."
    )
    others = [
        f"shares within {points(each['limit'])}"
        if family(each).is_margin
        else f"{family(each).title} {_asked(each)}"
        for each in audit["requirements"]
        if each["name"] != sweep["swept"]
    ]
    return joined(meaning, f"Also required: {', '.join(others)}." if others else "")


def _asked(finding: Json) -> str:
    return "kept" if isinstance(finding["limit"], str) else limit_of(finding)


def comparison_document(summary: Json) -> Document:
    """What `rba compare` reports."""
    parts = _by_attribute(summary)
    plot = Figure(
        "models",
        lambda: [models_panel(part, column) for column, part in parts.items()],
        "A bar is a model's own 95% interval. Bars may overlap where the paired difference is clear, as the "
        "models share their luck with the items.",
    )
    checked = (
        f"Compared {plural(len(summary['models']), 'model')} on the same {plural(summary['items'], 'item')}. "
        "The 95% intervals cover the choice of these items, and not the chance in training."
    )
    # Every group column's models come before any differences, so that a first screen drops no column.
    tables = (_tables(part, column, n) for n, (column, part) in enumerate(parts.items()))
    models, differences = zip(*tables, strict=True)
    amplified = any(model["amplification"] is not None for model in summary["models"])
    return Document(
        title=f"Comparison of {plural(len(summary['models']), 'model')}",
        headline=Line(summary["headline"]),
        findings=[Line(checked)],
        sections=[
            Section("result", "Result", models),
            Section("paired", "Differences between the models", differences),
            Section("drawn", "", list(_drawn_tables(parts)), spare=True),
            Section("plot", "", [plot if amplified else None]),
        ],
        cautions=summary["warnings"],
    )


def _by_attribute(summary: Json) -> dict[str | None, Json]:
    """The summary of each group column under `--each-group`. Otherwise the whole, under None."""
    models, pairs = summary["models"], summary["differences"]
    return {
        column: {
            **summary,
            "models": [model["attributes"][column] for model in models] if column else models,
            "differences": [pair for pair in pairs if pair.get("attribute") == column],
        }
        for column in dict.fromkeys(pair.get("attribute") for pair in pairs)
    }


def _drawn_tables(parts: dict[str | None, Json]) -> Iterator[ReportTable]:
    for number, (column, summary) in enumerate(parts.items()):
        by, end = _suffixes(column, number)
        if drawn := [
            each["sampled"] | {"name": each["name"]} for each in summary["models"] if each["sampled"]
        ]:
            columns = _model_columns(drawn, TASK_SCORES.get(summary["task_metric"]))
            title = f"With outputs drawn by their probabilities, in place of the best{by}"
            yield ReportTable(f"sampled{end}", columns, title, optional=["Labels outside"], noun="models")


def _suffixes(column: str | None, number: int) -> tuple[str, str]:
    """What a group column adds to a table's title, and to its id."""
    return (f", by {column}", f"-{number + 1}") if column else ("", "")


def _tables(summary: Json, column: str | None, number: int) -> Iterator[ReportTable]:
    models, task = summary["models"], TASK_SCORES.get(summary["task_metric"])
    by, end = _suffixes(column, number)
    required = [each for each in models[0].get("requirements", ()) if family(each).on == "rates"]
    columns = _model_columns(models, task, required)
    meanings = [defined(required), _SKEW if models[0]["constrained"] else ""]
    if all(model.get("multi_label") and model["multi_attribute"] for model in models):
        columns["Multi-attribute"] = figures(
            (model["multi_attribute"] for model in models), "amplification", ".3f"
        )
        meanings.append(
            "Multi-attribute amplification is that shift, either way, over combinations of labels."
        )
    if all(model.get("leakage") for model in models):
        columns["Leakage"] = [_starred(model["leakage"], "amplification", "+.3f") for model in models]
        meanings.append(
            "Leakage is how much better the predictions give the group away than true labels with as many "
            "random errors."
        )
    yield ReportTable(
        f"models{end}",
        columns,
        f"Each model{by}",
        joined(*meanings),
        optional=["Labels outside"],
        noun="models",
    )

    rows = [(pair, *each) for pair in summary["differences"] for each in _differences(pair, task)]
    differences: Json = {
        "Models": [f"{pair['model']} less {pair['baseline']}" for pair, *_ in rows],
        "Figure": [name for _, name, _, _ in rows],
        "Difference": [_starred(found, "difference", spec) for *_, found, spec in rows],
        "95% interval": [span(found["interval"], spec) for *_, found, spec in rows],
    }
    caption = "* The interval leaves out 0. A difference is taken on the labels that are checked in both."
    yield ReportTable(
        f"differences{end}", differences, f"Paired differences{by}", caption, names=2, noun="rows"
    )


def _differences(pair: Json, task: str | None) -> list[tuple[str, Json, str]]:
    """Each figure in which two models were compared: its name, its difference and its format."""
    found = [
        *(
            (capital(family_of(name).title), each, "+.3f")
            for name, each in pair.get("requirements", {}).items()
        ),
        (f"Amplification, {plural(pair['labels'] or 0, 'label')}", pair["amplification"], "+.3f"),
        ("Deviation", pair["deviation"], "+.3f"),
        (task or "", pair["task_score"], "+.2%"),
        ("Leakage", pair["leakage"], "+.3f"),
    ]
    return [each for each in found if each[1]]


def _model_columns(models: Sequence[Json], task: str | None, required: Sequence[Json] = ()) -> Json:
    found = [{each["name"]: each for each in model.get("requirements", ())} for model in models]
    return {
        "Model": [model["name"] for model in models],
        **{name_of(each): [cell_of(own.get(each["name"])) for own in found] for each in required},
        "Labels outside": [
            f"{model['violations']:,} of {model['constrained']:,}" if model["constrained"] else ""
            for model in models
        ],
        "Amplification": figures(models, "amplification", "+.3f"),
        "Deviation": figures(models, "deviation", ".3f"),
        task or "": figures(models, "task_score", ".2%"),
    }


def _starred(found: Json, key: str, spec: str) -> Cell:
    low, high = found["interval"] or (0, 0)
    return Cell(figure(found[key], spec) + ("*" if low > 0 or high < 0 else "\N{NO-BREAK SPACE}"))


def sweep_panels(summary: Json) -> list[Panel]:
    """What was limited, the task score and the items changed, against the limit. Held out too."""
    task, kind = TASK_SCORES.get(summary["task_metric"]), family_of(summary["swept"])

    def found(key: str) -> Callable[[Json, str, int], float | None]:
        return lambda run, when, _: (
            None if key == "value" and _swept(summary, run[when]).get("hidden") else run[when][key]
        )

    def changed(run: Json, when: str, items: int) -> float | None:
        return run["changed"] / items if when == "after" else None

    if kind.is_margin:
        gains = [
            _against_margin(summary, "Amplification", found("amplification")),
            _against_margin(summary, "Labels outside the margin", found("violations"), whole=True),
        ]
    else:
        gains = [_against_margin(summary, capital(kind.title), found("value"))]
    return [
        *gains,
        *(
            [
                _against_margin(
                    summary, task, found("task_score"), share="%" in _task_format(summary), from_zero=False
                )
            ]
            if task
            else []
        ),
        _against_margin(summary, "Decisions changed", changed, share=True),
    ]


def _against_margin(
    summary: Json,
    title: str,
    value: Callable[[Json, str, int], float | None],
    *,
    whole: bool = False,
    share: bool = False,
    from_zero: bool = True,
) -> Panel:
    runs = sorted(summary["runs"], key=lambda run: run["limit"])
    margin = np.array([run["limit"] for run in runs])
    limit = "Margin" if family_of(summary["swept"]).is_margin else "Limit"
    unmet = np.array([run["status"] not in ("optimal", "feasible") for run in runs])
    splits = [("These items", runs, summary["items"], BLUE, "o")]
    if summary["holdout"]:
        splits.append(
            ("New items", [run["holdout"] for run in runs], summary["holdout"]["items"], AMBER, "s")
        )

    def draw(axes: Axes) -> None:
        if from_zero:
            axes.axhline(0, color=GREY, linewidth=0.6)
        for name, results, items, colour, marker in splits:
            before, after = (
                np.array([value(r, when, items) for r in results], float) for when in ("before", "after")
            )
            axes.plot(margin, after, color=colour, marker=marker, markersize=4, label=name)
            if np.isfinite(before).any():
                alone = "_" if len(runs) == 1 else None
                axes.plot(margin, before, ":", color=colour, marker=alone, label=f"{name}, model")
            if results is runs and unmet.any():
                axes.plot(
                    margin[unmet], after[unmet], "X", color=RED, markersize=8, zorder=4, label="Not met"
                )
        axes.set(title=title, xlabel=limit)
        if whole:
            axes.locator_params(axis="y", nbins=5, integer=True)
        if share:
            as_percent(axes.yaxis, None)
        axes.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
        axes.grid(axis="y")
        legend_below(axes, 2)

    return Panel(
        draw, f"{title} at each {limit.lower()}", 3.5, (0.75, 1.15 if unmet.any() else 1.0, 0.2, 0.4)
    )


def models_panel(summary: Json, column: str | None) -> Panel:
    title = f"Amplification by {short(column)}" if column else "Which model amplifies"
    task = TASK_SCORES.get(summary["task_metric"])
    models = [(n, model) for n, model in enumerate(summary["models"]) if model["amplification"] is not None]
    named = len(summary["models"]) <= MOST_NAMES
    sampled = any(model["sampled"] for _, model in models)

    def draw(axes: Axes) -> None:
        axes.axhline(0, color=GREY, linewidth=0.6)
        for number, model in models:
            colour, marker = (COLOURS[number % 4], MARKERS[number % 6]) if named else (BLUE, "o")
            x, y = model["task_score"] if task else number + 1, model["amplification"]
            axes.plot([x, x], model["intervals"]["amplification"], color=colour, linewidth=1)
            axes.plot(x, y, marker, color=colour, zorder=4, label=short(model["name"]) if named else None)
            if not named:
                axes.annotate(str(number + 1), (x, y), xytext=(4, 4), textcoords="offset points", size=8)
            if drawn := model["sampled"]:
                end = drawn["task_score"] if task else x + 0.25, drawn["amplification"]
                axes.plot([x, end[0]], [y, end[1]], ":", color=colour, linewidth=0.8)
                axes.plot(*end, marker, color=colour, markerfacecolor="white", zorder=3)
        if sampled:
            axes.plot([], [], "o", color=GREY, markerfacecolor="white", label="Hollow: sampled")
        axes.set(title=title, xlabel=task or "Model", ylabel="Amplification")
        axes.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10], integer=not task)
        if task:
            as_percent(axes.xaxis, None)
        axes.margins(x=0.1)
        axes.grid()
        if named or sampled:
            legend_below(axes, 2)

    legend = 0.2 * -(-(len(models) * named + sampled) // 2)
    alt = f"Each model's amplification{f' against its {task}' if task else ''}, with its 95% interval"
    return Panel(draw, alt, 3.6 + legend, (0.8, 0.65 + legend, 0.2, 0.4))
