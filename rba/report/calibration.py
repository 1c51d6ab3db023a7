"""The report of a calibration: whether the rule holds, what it cost, and what stood in the way."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.constraints.families import FAMILIES, TOTAL
from rba.core.json_values import Json
from rba.core.words import listed, percent, plural
from rba.report import shares
from rba.report.audit import (
    audit_details,
    group_rates,
    rates_figure,
    sorted_out,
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
    Tone,
    amount,
    capital,
    figure,
    figures,
    joined,
    sentence,
)
from rba.report.findings import (
    TASK_SCORES,
    attribute_of,
    but,
    caveats,
    deciding,
    family,
    is_clear,
    margin_of,
    reference_name,
    results,
    stated,
    task_score,
    yes_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

HEAVY_LOSS = 0.1
"""The headline names a loss of over this part of the task score."""

_UNITS = {
    "likelihood": "nats of log-probability",
    "accuracy": "expected correct decisions",
    "squared_change": "summed squared change",
    "exposure": "scores summed by exposure",
}
"""Of score lost, by the objective."""

_IN_THE_ANSWER = ("rule_uncertain", "holdout_miss", "uses_group")
"""The cautions that stand in the headline or beside it, and so are never folded away."""


def calibration_document(summary: Json) -> Document:
    """What `rba calibrate` reports."""
    before, after, holdout = summary["before"], summary["after"], summary["holdout"]
    met = is_met(summary)
    # That a match need not carry over to new items is what the headline's "on these items" says.
    ranked = sorted(summary["cautions"], key=lambda caution: met and caution["code"] == "noise")
    lifted, cautions = sorted_out([each for each in ranked if each["code"] not in _IN_THE_ANSWER], after)
    headline, findings = answer(summary, doubtful=bool(lifted))
    uses_group = [Line(caution["message"]) for caution in ranked if caution["code"] == "uses_group"]
    return Document(
        title=f"Calibration of {summary['corpus']} by {attribute_of(after)}",
        headline=headline,
        findings=[*lifted, *findings, Line(joined(cost(summary), checked(summary))), *uses_group],
        sections=[
            Section("faults", "What is in the way", _in_the_way(summary)),
            *([_new_items(summary)] if holdout else []),
            _fitted_items(summary),
            _by_stratum(summary),
            _rule(summary),
            worst_labels({"Model": before, "Calibrated": after}),
        ],
        cautions=cautions,
        next_step=next_step(summary),
        details=partial(_details, summary),
        record=[("Items", f"{summary['corpus']}, {plural(summary['items'], 'item')}")],
    )


def is_met(summary: Json) -> bool:
    """By the solver's account, by the audit's, and by any checker's."""
    met = {finding["met"] for finding in summary["after"]["requirements"]} - {None}
    accepted = summary["check"] is None or summary["check"]["feasible"]
    return bool(summary["status"] in ("optimal", "feasible") and met == {True} and accepted)


def answer(summary: Json, *, doubtful: bool, noun: str = "item") -> tuple[Line, list[Line]]:
    """The headline, and what stands beside it.

    It is the rule that gets deployed, so what is known of new items comes before the items it was fitted on.
    """
    after, certificate, holdout = summary["after"], summary["certificate"], summary["holdout"]
    unlikely = summary["rule"].get("likely") is False and not (certificate and certificate["certified"])
    counted = "in expected counts " * (summary["mode"] == "distribution")
    here = f"{counted}on these {plural(summary['items'], noun)}, by {attribute_of(after)}"
    coverage, reference = after["verdict"]["coverage"], reference_name(after)
    measured = [_measured(holdout, noun, unlikely=unlikely)] if holdout else []
    promised = [Line(certificate["verdict"], TONES[certificate["certified"]])] if certificate else []
    if not is_met(summary):
        missed = [stated(each, reference) for each in after["requirements"] if not each["met"]]
        best = f"In the best answer found, {listed(missed, 4, '; ')}." if missed else ""
        headline = Line(f"Not met {here}: {_why_not(summary)}.", "outside")
        return headline, [Line(best), *measured, *promised, Line(coverage)]

    buts = [*caveats({"warnings": summary["cautions"]}), *_heavy_loss(summary["before"], after)]
    tone: Tone = "inconclusive" if buts or doubtful or unlikely else "within"
    if certificate and not certificate["certified"]:
        buts, tone = [*buts, "the rule is not certified for new items"], "outside"
    if summary.get("passed") is False:
        tone = "outside"
    holds = listed([stated(each, reference) for each in after["requirements"]], 4, "; ") + but(buts)
    kept = f"That is not the same as fair: any gap between the groups in {reference} is kept."
    told = Line(joined(kept if after["requirements"] == [margin_of(after)] else "", coverage))
    outlook = Line(summary["rule"].get("outlook") or "", "inconclusive" if unlikely else None)
    if not holdout and not unlikely:
        return Line(f"Met {here}: {holds}.", tone), [*promised, outlook, told]
    if not holdout:
        return Line(outlook.text, tone), [
            *promised,
            Line(f"After calibration, the requirements hold {here}: {holds}."),
            told,
        ]
    fitted = f"On the {plural(summary['items'], noun)} used for fitting, the requirements hold"
    told = Line(joined(f"{f'{fitted} {counted}'.strip()}{but(buts)}.", told.text))
    passed = holdout["after"]["passed"]
    first, second = (outlook, *measured) if unlikely and passed is not False else (*measured, outlook)
    if not passed and tone != "outside":
        tone = measured[0].tone or tone
    return Line(first.text, tone), [second, *promised, told]


def _measured(holdout: Json, noun: str, *, unlikely: bool) -> Line:
    """One sample of new items may hold by luck, so a rule that is `unlikely` to hold is not called met."""
    after = holdout["after"]
    where = f"{plural(holdout['items'], f'new {noun}')} held out, by {attribute_of(after)}"
    found = f"{where}: with the rule, {deciding(after)}."
    if after["passed"]:
        return Line(f"On {found}") if unlikely else Line(f"Met on {found}", "within")
    if after["passed"] is None:
        return Line(f"Not fully checked on {found}", "inconclusive")
    if _clear_miss(holdout):
        return Line(f"Not met on {found} Sampling error cannot explain that.", "outside")
    return Line(f"On {found} That miss is within sampling error.", "inconclusive")


def _clear_miss(holdout: Json | None) -> bool:
    return bool(holdout and holdout.get("clear_miss", is_clear(holdout["after"])))


def _heavy_loss(before: Json, after: Json) -> list[str]:
    key = task_score(after)
    had, has = before[key], after[key]
    if had is None or has is None or has >= (1 - HEAVY_LOSS) * had:
        return []
    name = TASK_SCORES[key]
    return [f"{name[0].lower()}{name[1:]} falls from {had:.1%} to {has:.1%}"]


def _why_not(summary: Json) -> str:
    if summary["status"] == "infeasible":
        return "it is proved that no answer meets the requirements"
    if summary["status"] == "unsolved":
        return "time ran out" if summary["timed_out"] else "no answer was found, though one may exist"
    rejected = summary["check"] is not None and not summary["check"]["feasible"]
    return (
        "the independent checker rejects this answer" if rejected else "a recount rejects the solver's answer"
    )


def next_step(summary: Json) -> str:
    holdout, certificate = summary["holdout"], summary["certificate"]
    if not is_met(summary):
        if summary["status"] == "unsolved" and summary["timed_out"]:
            return "Raise --time-limit, and run this again."
        return "Ease a requirement as shown above, and run this again. rba sweep shows what each limit costs."
    missed = _clear_miss(holdout) or summary["rule"].get("likely") is False
    if not certificate["certified"] if certificate else missed:
        streams = all(family(each).streams for each in summary["after"]["requirements"])
        other = "let rba apply --state keep the limits" if streams else "ease the limit"
        saving = "" if summary["provenance"] else "--out DIR saves the calibrated decisions and the rule."
        return joined(f"Fit the rule on more items, or {other}.", saving)
    use = "rba apply decides new items with the rule.json that --out DIR writes."
    return use if holdout or certificate else f"Test the rule on other items with --holdout. Then {use}"


def changed(counts: Mapping[str, Any], group_known: bool) -> str:
    """One sentence. A predicted group can change without the label, so the two are told apart."""
    count, items = counts["changed"], counts["items"]
    text = f"Changed {count:,} of {plural(items, 'item')} ({percent(count / items if items else 0)})"
    if group_known and not counts["changed_groups"]:
        return f"{text}."
    return f"{text}: the label of {counts['changed_labels']:,}, the group of {counts['changed_groups']:,}."


def score_unit(summary: Json) -> str:
    """Of score lost."""
    if summary.get("mode") == "distribution":
        return "nats of KL divergence"
    return _UNITS[summary["objective"]]


def cost(summary: Json) -> str:
    lost, bound = summary["score_lost"], summary["score_lost_bound"]
    if not lost and not summary["changed"]:
        ruled = summary["rule"]["changed"] if summary["mode"] == "decision" else 0
        rule = f"The saved rule changes {ruled:,}." if ruled and is_met(summary) else ""
        return joined(f"Changed none of {plural(summary['items'], 'item')}, so no score was lost.", rule)
    kind = summary["rule"].get("score_kind")
    if kind == "decision" or (kind == "points" and summary["before"]["accuracy"] is None):
        # Such scores have no probabilities to reckon a cost by.
        which = "drawn by lot" if kind == "decision" else "those nearest the threshold"
        return f"{changed(summary, summary['group_known'])} Within a group, they are {which}."
    text = f"By the model's own scores, that costs {amount(lost)} {score_unit(summary)}"
    if summary["objective"] == "accuracy" and summary["mode"] == "decision":
        text = f"The model expects that to cost {amount(lost)} correct decisions"
    if summary["status"] == "optimal":
        text += ", the least possible"
    elif summary["status"] == "feasible" and bound is not None and not _bound_sees_truth(summary):
        text += f", and no answer can cost less than {amount(bound)}"
    return f"{changed(summary, summary['group_known'])} {text}."


def checked(summary: Json) -> str:
    return f"The independent checker says: {summary['check']['proved']}" if summary["check"] else ""


def _bound_sees_truth(summary: Json) -> bool:
    """Whether the bound allows answers that look at each item's true label or group, as no rule can."""
    audit = summary["before"]
    return audit["blind"] == "true group" or any(family(each).needs_truth for each in audit["requirements"])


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
        remark = "Calibrated decisions are for these items alone, and the rule is for new ones."
    audits = {"Model": summary["before"], "Calibrated": summary["after"], last: rule["after"]}
    table = results(
        "this-corpus",
        audits,
        [None, summary["changed"], rule["changed"]],
        title="On the items that the rule was fitted on" if holdout else "",
        remark=remark,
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
    header = "Threshold in points" if rule.get("score_kind") == "points" else "Threshold"
    table = group_rates("yes-no", audits, header, thresholds)
    if table is not None:
        table = replace(
            table,
            title=table.title + " (new items)" * bool(holdout),
            caption=joined(_how_it_decides(summary, table), table.caption),
        )
    spare = not is_met(summary) or bool(before["constraints"].get("within"))
    return Section("rule", "The saved rule", [table, rates_figure(audits)], spare=spare)


def _how_it_decides(summary: Json, table: ReportTable) -> str:
    rule, label, thresholds = summary["rule"], yes_label(summary["before"]), _thresholds(summary)
    if summary["before"]["blind"]:
        return "The rule is blind: it sees estimates of the group, so no group has a threshold."
    if rule.get("score_kind") == "decision":
        return "The rule changes a part of each group's decisions, chosen by a draw from the item's id."
    if not thresholds:
        return ""
    points = rule.get("score_kind") == "points"
    side = "below" if points and rule["lower_is_better"] == (rule["label"] == label) else "above"
    own = rule.get("decision_threshold")
    shown = any(header.startswith("Threshold") for header in table.filled())
    return joined(
        f"The rule gives '{label}' where the model's {'score' if points else 'probability'} is {side} the "
        f"group's threshold{'' if shown else ', which the details list'}.",
        "" if own is None else f"The model's own is {own:g}.",
        "Near it, a draw from the item's id decides." * bool(rule["temperature"]),
    )


def _thresholds(summary: Json) -> dict[str, str]:
    """By group, the model's probability or points from which the rule gives a yes. Empty if it has none."""
    rule, label = summary["rule"], yes_label(summary["before"])
    if label is None or summary["mode"] == "distribution" or rule.get("score_kind") == "decision":
        return {}
    if rule.get("score_kind") == "points":
        return {group: figure(cut, ".6g") for group, cut in (rule["cutoffs"] or {}).items()}
    return {
        group: figure(cut if cut is None or rule["label"] == label else 1 - cut, ".3f")
        for group, cut in (rule["cutoffs"] or {}).items()
    }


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
    yield Section("cutoffs", "The rule's thresholds", [ReportTable("thresholds", columns, noun="groups")])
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
    caption = joined(
        f"An offset is added to {score} of a "
        f"label{', as a mean over the likely groups' * bool(before['blind'])}.",
        "A part that grows with the probability is added too: see slopes in rule.json."
        * any(family(each).needs_truth for each in before["requirements"]),
    )
    return ReportTable("offsets", columns, caption=caption, names=2, noun="rows")


def _solver(summary: Json) -> Iterator[Line | Figure]:
    bound, check, history = summary["score_lost_bound"], summary["check"], summary["history"]
    told = [
        f"The solver ran for {summary['seconds']:.2f} s{', until the time limit' * summary['timed_out']}."
    ]
    if summary["status"] == "optimal":
        told.append("The answer is proved optimal, to 0.01% of the score lost.")
    elif summary["status"] == "feasible" and bound is None:
        told.append("No bound on the score lost was proved.")
    elif summary["status"] == "feasible" and _bound_sees_truth(summary):
        told.append(
            f"The bound, {amount(bound)}, lets a solver see each item's truth, so it can lie far below."
        )
    keep = f"{100 * summary['constraints']['min_keep']:g}%"
    yield Line(joined(*told))
    yield Line(
        "Calibration chooses again among the model's outputs, and does not retrain the model. A "
        "checked label "
        f"must keep {keep} of its predictions, so it cannot pass by vanishing. {_score_lost_is(summary)}"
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
        "The score lost is the log-probability of the model's own outputs, less that of those "
        "chosen. One nat "
        "is an item whose output becomes 2.7 times less likely."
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
