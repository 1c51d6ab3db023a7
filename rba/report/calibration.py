"""The tables of a calibration's report: its figures, its rule, and what stood in the way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.constraints.families import FAMILIES, TOTAL
from rba.core.json_values import Json
from rba.core.words import listed, plural
from rba.report import shares
from rba.report.answer import answer, bound_sees_truth, changed, is_met, label_cost, score_lost
from rba.report.audit import (
    audit_details,
    group_rates,
    rates_figure,
    strata,
    worst_labels,
)
from rba.report.canvas import BLUE, GREY, INK, RED, legend_below
from rba.report.document import (
    TONES,
    Cell,
    Document,
    Figure,
    Line,
    Panel,
    Points,
    ReportTable,
    Section,
    amount,
    capital,
    figure,
    figures,
    joined,
    sentence,
)
from rba.report.findings import (
    family,
    results,
    yes_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def calibration_document(summary: Json) -> Document:
    """What `rba calibrate` reports."""
    return replace(
        answer(summary, label_cost(summary)),
        sections=[
            Section("faults", "What is in the way", _in_the_way(summary)),
            *([_new_items(summary)] if summary["holdout"] else []),
            _fitted_items(summary),
            _by_stratum(summary),
            _rule(summary),
            worst_labels({"Model": summary["before"], "Calibrated": summary["after"]}),
        ],
        details=partial(_details, summary),
    )


def _in_the_way(summary: Json) -> list[Line | Points]:
    conflicts = summary["conflicts"]
    asked = [_option(each["name"], each["limit"]) for each in conflicts]
    eased = [
        f"{option} can be met as {_option(each['name'], each['nearest'])}"
        for option, each in zip(asked, conflicts, strict=True)
        if each["nearest"] is not None
    ]
    faults = summary["faults"] or (summary["check"]["faults"] if summary["check"] else [])
    ways: Line | Points = Line(f"No easing of {listed(asked)} alone gave an answer." if asked else "")
    if eased:
        several = "These requirements conflict, and easing any one of them is enough"
        ways = Points(eased, several if len(eased) > 1 else "This requirement is in the way")
    elif len(asked) > 1:
        ways = Line(f"These conflict, and easing one alone gave no answer: {listed(asked, 6)}.")
    return [ways, _faults(faults, "What the best answer found still breaks")]


def _faults(faults: Sequence[Json], title: str) -> Points:
    lines = [": ".join(filter(None, (fault["label"], fault["reason"]))) for fault in faults]
    return Points(lines, title, "outside", "faults")


def _option(name: str, limit: float | str | Json) -> str:
    """A requirement or a guard as it is typed."""
    if isinstance(limit, dict):
        return listed([_option(name, f"{label}={_total(ends)}") for label, ends in limit.items()], 4, " ")
    if isinstance(limit, str):
        return f"--{TOTAL.name} {limit}"
    if name not in FAMILIES:
        return f"--{name.replace('_', '-')} {limit:g}"
    return f"--margin {limit:g}" if FAMILIES[name].is_margin else f"--require {name}={limit:g}"


def _total(ends: str | float | Sequence[float]) -> str:
    if isinstance(ends, str):
        return ends
    return "..".join(dict.fromkeys(f"{end:.10g}" for end in np.ravel(ends)))


def _new_items(summary: Json) -> Section:
    holdout = summary["holdout"]
    audits = {"Model": holdout["before"], "With the rule": holdout["after"]}
    title, scale = f"On the new items ({holdout['corpus']})", shares.in_scale(holdout["after"])
    table = results("holdout", audits, [None, holdout["changed"]], title=title, remark=scale)
    return Section("new", "Result", [table, shares.scatter_figure("shares-holdout", audits)])


def _fitted_items(summary: Json) -> Section:
    rule, holdout = summary["rule"], summary["holdout"]
    if summary["mode"] == "distribution":
        last = "Top output"
        remark = "The first two columns count probabilities. Each item's top output is held to nothing."
    else:
        last = "Rule"
        remark = "Calibrated is the fix of these items, and Rule is what you deploy."
    audits = {"Model": summary["before"], "Calibrated": summary["after"], last: rule["after"]}
    table = results(
        "this-corpus",
        audits,
        [None, summary["changed"], rule["changed"]],
        title="On the items that the rule was fitted on" if holdout else "",
        remark=remark,
        lost=summary["score_lost"] if summary["objective"] == "likelihood" else None,
        explained=not holdout,
    )
    # The calibrated decisions are for these items alone, so a population's interval says nothing of them.
    exact = [cell._replace(note="") for cell in table.filled()["Calibrated"]]
    table = replace(table, columns={**table.columns, "Calibrated": exact})
    return Section("fitted", "" if holdout else "Result", [table], spare=bool(holdout))


def _by_stratum(summary: Json) -> Section:
    if holdout := summary["holdout"]:
        return strata({"Model": holdout["before"], "Rule": holdout["after"]}, " of the new items")
    return strata(
        {"Model": summary["before"], "Calibrated": summary["after"], "Rule": summary["rule"]["after"]}
    )


def _rule(summary: Json) -> Section:
    """Of a yes or a no, how the saved rule decides and what that means for each group."""
    before, rule, thresholds = summary["before"], summary["rule"], _thresholds(summary)
    audits = {
        "Model": before,
        **({"Rule": rule["after"]} if summary["mode"] == "decision" else {"Calibrated": summary["after"]}),
    }
    if holdout := summary["holdout"]:
        audits = {"Model": holdout["before"], "Rule": holdout["after"]}
    table = group_rates("yes-no", audits, thresholds)
    if table is not None:
        drawn = thresholds and rule["temperature"]
        table = replace(
            table,
            title=f"{table.title} (new items)" if holdout else table.title,
            caption=joined(_how_it_decides(summary), table.caption),
            footnote="Near a threshold, a draw from the item's id decides." if drawn else "",
        )
    spare = not is_met(summary) or bool(before["constraints"].get("within"))
    return Section("rule", "The saved rule", [table, rates_figure(audits)], spare=spare)


def _how_it_decides(summary: Json) -> str:
    rule = summary["rule"]
    if summary["before"]["blind"]:
        return "The rule is blind: it sees estimates of the group, so no group has a threshold."
    if rule.get("score_kind") == "decision":
        return "The rule changes a part of each group's decisions, chosen by a draw from the item's id."
    if not _thresholds(summary):
        return ""
    score = "score" if rule.get("score_kind") == "points" or rule.get("lower_is_better") else "probability"
    side = "below" if rule.get("lower_is_better") else "above"
    own = "" if rule.get("decision_threshold") is None else f", in place of {rule['decision_threshold']:g}"
    return f"The rule gives '{rule['label']}' where the model's {score} is {side} the group's threshold{own}."


def _thresholds(summary: Json) -> dict[str, str]:
    """By group, the model's score past which the rule gives its label. Empty if it has none."""
    rule, kind = summary["rule"], summary["rule"].get("score_kind")
    if yes_label(summary["before"]) is None or summary["mode"] == "distribution" or kind == "decision":
        return {}
    # Where a draw decides near the threshold, its last digits mean nothing.
    spec = ".3f" if kind != "points" else ".4g" if rule["temperature"] else ".6g"
    return {group: figure(cut, spec) for group, cut in (rule["cutoffs"] or {}).items()}


def _details(summary: Json) -> Iterator[Section]:
    before, holdout = summary["before"], summary["holdout"]
    if holdout:
        told = joined(holdout["after"]["verdict"]["coverage"], changed(holdout, summary["group_known"]))
        cautions = Points([each["message"] for each in holdout["after"]["warnings"]], "Cautions on them")
        table = moves("holdout-moves", holdout["moves"])
        yield Section("held-out", "More on the new items", [Line(told), table, cautions])
    yield Section("certified", "The certificate", [_certificate(summary["certificate"])])
    yield Section("changes", "Who gained or lost a label", [moves("moves", summary["moves"])])
    thresholds = _thresholds(summary)
    columns = {"Group": list(thresholds), "Threshold": list(thresholds.values())}
    table = ReportTable("thresholds", columns, caption=_how_it_decides(summary), noun="groups")
    yield Section("cutoffs", "The rule's thresholds", [table])
    yield Section("rule-terms", "The rule's offsets", [_offsets(summary)], page_only=True)
    yield Section("solver", "The solver", list(_solver(summary)))
    yield from audit_details({"Model": before, "Calibrated": summary["after"]})


def moves(id: str, cells: Sequence[Json], positive: str | None = None) -> ReportTable:
    """The items of each group that were given a label or had it taken away. Of a yes and a no, the yes."""
    shown = [cell for cell in cells if positive in (None, cell["label"]) and not cell.get("hidden")]
    shown.sort(key=lambda cell: -abs(cell["gained"] - cell["lost"]))
    columns = {
        "Label": [cell["label"] for cell in shown],
        "Group": ["(no group)" if cell["group"] is None else cell["group"] for cell in shown],
        "Gained": figures(shown, "gained", ",.0f"),
        "Lost": figures(shown, "lost", ",.0f"),
        "Net": [figure(cell["gained"] - cell["lost"], "+,.0f") for cell in shown],
    }
    return ReportTable(id, columns, names=2, noun="rows")


def _certificate(certificate: Json | None) -> ReportTable | None:
    if not certificate:
        return None
    rows = certificate["requirements"]
    columns: Json = {
        "Requirement": [capital(family(row).title) for row in rows],
        "Label": [row["label"] or "" for row in rows],
        "Found": figures(rows, "value", ".4f"),
        "At worst, in the population": [Cell(figure(row["bound"], ".4f"), TONES[row["met"]]) for row in rows],
        "Limit": figures(rows, "limit", "g"),
    }
    verdict = "Certified" if certificate["certified"] else "Not certified"
    return ReportTable(
        "certificate", columns, f"{verdict} with {100 * certificate['confidence']:g}% confidence", names=2
    )


def _offsets(summary: Json) -> ReportTable:
    rule, before = summary["rule"], summary["before"]
    rows = [(label, *entry) for label, offsets in rule["offsets"].items() for entry in offsets.items()]
    rows.sort(key=lambda row: -abs(row[2] or 0))
    columns = {
        "Label": [label for label, _, _ in rows],
        "Group": [group for _, group, _ in rows],
        "Offset": [figure(offset, "+.3f") for _, _, offset in rows],
    }
    for header, audit in (("Selection rate, model", before), ("Selection rate, rule", rule["after"])):
        cells = {label["label"]: label["groups"] for label in audit["labels"]}
        found = (cells.get(label, {}).get(group, {}) for label, group, _ in rows)
        columns[header] = figures(found, "selection_rate", ".1%")
    score = "the model's probability" if summary["objective"] == "accuracy" else "the log-score"
    blind = ", as a mean over the likely groups" if before["blind"] else ""
    caption = f"An offset is added to {score} of a label{blind}."
    if any(family(each).needs_truth for each in before["requirements"]):
        caption += " A part that grows with the probability is added too: see slopes in rule.json."
    return ReportTable("offsets", columns, caption=caption, names=2, noun="rows")


def _solver(summary: Json) -> Iterator[Line | Figure]:
    bound, check, history = summary["score_lost_bound"], summary["check"], summary["history"]
    until = ", until the time limit" if summary["timed_out"] else ""
    told = [f"The solver ran for {summary['seconds']:.2f} s{until}."]
    if summary["rule"].get("score_kind") != "decision":
        told += [changed(summary, summary["group_known"]), score_lost(summary)]
    if summary["status"] == "optimal":
        told.append("The answer is proved optimal, to 0.01% of the score lost.")
    elif summary["status"] == "feasible" and bound is None:
        told.append("No bound on the score lost was proved.")
    elif summary["status"] == "feasible" and bound_sees_truth(summary):
        told.append(
            f"The bound, {amount(bound)}, lets a solver see each item's truth, so it can lie far below."
        )
    keep = f"{100 * summary['constraints']['min_keep']:g}%"
    yield Line(joined(*told))
    yield Line(
        "Calibration chooses again among the model's outputs, and does not retrain the model. A checked "
        f"label must keep {keep} of its predictions, so it cannot pass by vanishing. "
        f"{_score_lost_is(summary)}"
    )
    if check and check["score_lost_bound"] is not None:
        yield Line(f"The independent checker's own lower bound is {amount(check['score_lost_bound'])}.")
    if len(history) > 1:
        caption = "While labels still break a requirement, an answer can lose less than the bound."
        yield Figure("convergence", partial(_convergence, history), caption)


def _score_lost_is(summary: Json) -> str:
    if summary["mode"] == "distribution":
        return (
            "The score lost is how far the adjusted probabilities lie from the model's, over all the items."
        )
    if summary["objective"] == "accuracy":
        return "The score lost is how many fewer decisions are right, if the model's probabilities are true."
    return (
        "The score lost is the log-probability of the model's own outputs, less that of those chosen. "
        "One nat is an item whose output becomes 2.7 times less likely."
    )


def check_document(verdict: Json) -> Document:
    """What `rba check` reports."""
    best = verdict["best_known"] if verdict["best_known"] != verdict["score_lost"] else None
    rows = {
        "This answer": verdict["score_lost"],
        "The best answer found": best,
        "No answer loses less than": verdict["score_lost_bound"],
        "With each item's truth known": verdict.get("with_hindsight"),
    }
    known = {name: f"{value:,.6g}" for name, value in rows.items() if value is not None}
    covered = f"The requirements cover {verdict['constrained']:,} of {plural(verdict['labels'], 'label')}."
    lost = ReportTable("lost", {"Answer": list(known), "Score lost": list(known.values())})
    return Document(
        title="Independent check",
        headline=Line(sentence(verdict["proved"]), TONES[verdict["feasible"]]),
        findings=[Line(f"Recounted {plural(verdict['items'], 'item')}. {covered}")],
        sections=[Section("result", "Result", [lost, _faults(verdict["faults"], "What this answer breaks")])],
    )


def _convergence(history: Sequence[Json]) -> list[Panel]:
    margins = (0.75, 0.8, 0.2, 0.4)
    step = np.arange(1, len(history) + 1)
    phases = [point["phase"] for point in history]
    marker = "o" if len(history) < 40 else None

    def series(key: str) -> Any:
        return np.array([point[key] for point in history], float)

    def frame(axes: Axes, title: str) -> None:
        if last := phases.index(phases[-1]):
            axes.axvline(last + 0.5, color=GREY, linewidth=0.8, linestyle=":", label=f"Start of {phases[-1]}")
        axes.set(title=title, xlabel="Step of the solver")
        axes.set_ylim(bottom=0)
        axes.locator_params(axis="x", nbins=6, integer=True)
        axes.grid(axis="y")
        legend_below(axes, 3)

    def violations(axes: Axes) -> None:
        axes.plot(
            step, series("violations"), color=RED, marker=marker, markersize=3, clip_on=False, label="Labels"
        )
        axes.locator_params(axis="y", nbins=5, integer=True)
        frame(axes, "Labels that break a requirement")

    def lost(axes: Axes) -> None:
        axes.plot(step, series("score_lost"), color=BLUE, marker=marker, markersize=3, label="Score lost")
        if np.isfinite(bound := series("score_lost_bound")).any():
            axes.plot(step, bound, color=INK, linewidth=1, linestyle="--", label="Lower bound")
        frame(axes, "Score lost")

    return [
        Panel(violations, "Labels that break a requirement at each step of the solver", 2.9, margins),
        Panel(lost, "Score lost and its lower bound at each step of the solver", 2.9, margins),
    ]
