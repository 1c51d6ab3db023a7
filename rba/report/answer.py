"""The opening of a calibration's report: its verdict, what was found, the fix, the rule and the next step.

It is the rule that gets deployed, so the verdict leads with what is known of new items.
"""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from rba.core.json_values import Json
from rba.core.words import listed, percent, plural
from rba.report.audit import sorted_out
from rba.report.document import Document, Line, Tone, amount, joined
from rba.report.findings import (
    TASK_SCORES,
    attribute_of,
    but,
    caveats,
    clauses,
    deciding,
    family,
    is_clear,
    margin_of,
    reference_name,
    task_score,
)

HEAVY_LOSS = 0.1
"""The verdict names a loss of over this part of the task score."""

_UNITS = {
    "likelihood": "nats of log-probability",
    "accuracy": "expected correct decisions",
    "squared_change": "summed squared change",
    "exposure": "scores summed by exposure",
}
"""Of score lost, by the objective."""

_IN_THE_ANSWER = ("rule_uncertain", "holdout_miss", "uses_group", "rule_changes_more")
"""The cautions whose content stands in the opening, and so is never folded away."""


def answer(summary: Json, cost: str, noun: str = "item") -> Document:
    """A calibration's report without its tables. `cost` says what changed, and `noun` what a row is."""
    after, met = summary["after"], is_met(summary)
    # That a match need not carry over to new items is what the line on the rule says.
    ranked = sorted(summary["cautions"], key=lambda caution: met and caution["code"] == "noise")
    lifted, cautions = sorted_out([each for each in ranked if each["code"] not in _IN_THE_ANSWER], after)
    buts = _buts(summary)
    checker = f"The independent checker says: {summary['check']['proved']}" if summary["check"] else ""
    return Document(
        title=f"Calibration of {summary['corpus']} by {attribute_of(after)}",
        headline=Line(_verdict(summary, noun, buts), _tone(summary, doubtful=bool(lifted or buts))),
        findings=[
            Line(_found(summary), topic="Found"),
            Line(joined(cost, _outcome(summary, noun, buts), checker), topic="Fix"),
            *(line._replace(topic="But") for line in lifted),
            Line(_rule(summary, noun), topic="Rule"),
        ],
        next_step=_next_step(summary, noun),
        cautions=cautions,
        record=[("Items", f"{summary['corpus']}, {plural(summary['items'], noun)}")],
    )


def is_met(summary: Json) -> bool:
    """By the solver's account, by the audit's, and by any checker's."""
    met = {finding["met"] for finding in summary["after"]["requirements"]} - {None}
    accepted = summary["check"] is None or summary["check"]["feasible"]
    return bool(summary["status"] in ("optimal", "feasible") and met == {True} and accepted)


def _is_unlikely(summary: Json) -> bool:
    """Whether the rule may well miss on new items. A certificate outweighs the estimate, but not a gate."""
    rule, certificate = summary["rule"], summary["certificate"]
    if _is_gated(rule):
        return True
    if rule.get("probability_met") is None or (certificate and certificate["certified"]):
        return False
    return not rule["likely"] or rule["probability_met"] < 0.5


def _is_gated(rule: Json) -> bool:
    """Whether the estimate is below a `--min-probability`."""
    return bool(rule.get("min_probability")) and rule["likely"] is False


def _clear_miss(holdout: Json | None) -> bool:
    return bool(holdout and holdout.get("clear_miss", is_clear(holdout["after"])))


def _buts(summary: Json) -> list[str]:
    """What a pass must not be read without."""
    found = caveats({"warnings": summary["cautions"]})
    key = task_score(summary["after"])
    had, has = summary["before"][key], summary["after"][key]
    if had is not None and has is not None and has < (1 - HEAVY_LOSS) * had:
        found.append(f"{TASK_SCORES[key].lower()} falls from {had:.1%} to {has:.1%}")
    if summary["certificate"] and not summary["certificate"]["certified"]:
        found.append("the rule is not certified for new items")
    return found


def _tone(summary: Json, *, doubtful: bool) -> Tone:
    holdout, certificate = summary["holdout"], summary["certificate"]
    refused = certificate and not certificate["certified"]
    if not is_met(summary) or refused or _clear_miss(holdout) or summary.get("passed") is False:
        return "outside"
    unproved = holdout and not holdout["after"]["passed"]
    return "inconclusive" if doubtful or unproved or _is_unlikely(summary) else "within"


def _verdict(summary: Json, noun: str, buts: Sequence[str]) -> str:
    after, holdout, unlikely = summary["after"], summary["holdout"], _is_unlikely(summary)
    here = f"{_counted(summary)}on these {plural(summary['items'], noun)}, by {attribute_of(after)}"
    if not is_met(summary):
        return f"Not met {here}: {_why_not(summary)}."
    if not holdout and not unlikely:
        return f"Met {here}: {clauses(after['requirements'], reference_name(after))}{but(buts)}."
    why = shortage(summary["rule"].get("too_small"), summary["rule"].get("aim"))
    if not holdout:
        fixed = "Fixed" if summary["changed"] else "The model already passes"
        return f"{fixed} {here}, but the rule cannot be relied on for new ones: {why}."
    if _states_new_pass(summary):
        return f"{_measured(holdout, noun).removesuffix('.')}{but(buts)}."
    if not unlikely:
        return _measured(holdout, noun)
    # One sample of new items may hold by luck.
    doubt = f"cannot be relied on: {why}."
    if holdout["after"]["passed"]:
        return f"The rule holds on {_held_out(holdout, noun)}, but {doubt}"
    return f"{_measured(holdout, noun)} The rule {doubt}"


def _states_new_pass(summary: Json) -> bool:
    return bool(summary["holdout"] and summary["holdout"]["after"]["passed"]) and not _is_unlikely(summary)


def _counted(summary: Json) -> str:
    return "in expected counts " if summary["mode"] == "distribution" else ""


def _held_out(holdout: Json, noun: str) -> str:
    return f"{plural(holdout['items'], f'new {noun}')} held out, by {attribute_of(holdout['after'])}"


def _measured(holdout: Json, noun: str) -> str:
    after = holdout["after"]
    found = f"{_held_out(holdout, noun)}: with the rule, {deciding(after)}."
    if after["passed"]:
        return f"Met on {found}"
    if after["passed"] is None:
        return f"Not fully checked on {found}"
    if _clear_miss(holdout):
        return f"Not met on {found} Sampling error cannot explain that."
    return f"On {found} That miss is within sampling error."


def _why_not(summary: Json) -> str:
    if summary["status"] == "infeasible":
        return "it is proved that no answer meets the requirements"
    if summary["status"] == "unsolved":
        return "time ran out" if summary["timed_out"] else "no answer was found, though one may exist"
    if summary["check"] is not None and not summary["check"]["feasible"]:
        return "the independent checker rejects this answer"
    return "a recount rejects the solver's answer"


def shortage(short: Json | None, aim: str | None) -> str:
    """As a clause, why a rule may well miss on new items. `short` is its `too_small`."""
    if short is None and aim == "edge":
        return "with --aim edge it sits on the edge of the limits"
    if short is None:
        return "no rule was found that lies further inside the limits"
    if short.get("hidden"):
        return f"the group '{short['group']}' is too small"
    if short["items_needed"] is None:
        return f"no number of items would do, as the limit on the {family(short).title} leaves no room"
    where = "" if short["stratum"] is None else f" in '{short['stratum']}'"
    label, needed = short["label"], f"where about {short['items_needed']:,} are needed"
    if short["group"] is None:
        return f"the label '{label}' is too rare{where}, with {plural(short['items'], 'prediction')} {needed}"
    whose = {"true": f" whose true label is '{label}',", "false": f" whose true label is not '{label}',"}
    items = plural(short["items"], "item") + whose.get(short["among"], "")
    return f"the group '{short['group']}' is too small{where}, with {items} {needed}"


def odds(chance: float) -> str:
    """An estimate is never certain."""
    if chance < 0.01:
        return "under 1%"
    return "over 99%" if chance > 0.99 else f"about {chance:.0%}"


def _found(summary: Json) -> str:
    before = summary["before"]
    coverage = before["verdict"]["coverage"]
    if before["passed"] is False:
        return f"{coverage} For the model, {deciding(before)}."
    return joined(coverage, "The model already meets the requirements." if before["passed"] else "")


def _outcome(summary: Json, noun: str, buts: Sequence[str]) -> str:
    """How the calibrated decisions stand, as far as the verdict does not say."""
    after, reference = summary["after"], reference_name(summary["after"])
    if not is_met(summary):
        missed = [each for each in after["requirements"] if not each["met"]]
        return f"In this, the best answer found, {clauses(missed, reference)}." if missed else ""
    holds, kept = "", ""
    if summary["holdout"]:
        unsaid = "" if _states_new_pass(summary) else but(buts)
        holds = f"The requirements hold {_counted(summary)}on these {noun}s, used for fitting{unsaid}."
    elif _is_unlikely(summary):
        holds = f"The requirements now hold{but(buts)}."
    if after["requirements"] == [margin_of(after)]:
        kept = f"Matching {reference} is not the same as fair."
    return joined(holds, kept)


def _rule(summary: Json, noun: str) -> str:
    """How far the rule can be trusted, and what it changes."""
    rule, holdout, certificate = summary["rule"], summary["holdout"], summary["certificate"]
    if summary["status"] in ("infeasible", "unsolved"):
        return "The rule falls short too, so rba apply refuses it without --allow-unmet."
    told = []
    if (chance := rule.get("probability_met")) is not None:
        found = rule["after"]["requirements"]
        small = list(dict.fromkeys(name for each in found for name in each.get("unchecked_groups", ())))
        without = f", leaving out {listed(small)} as too small to check" if small else ""
        told.append(f"The estimated chance that the rule holds on new {noun}s is {odds(chance)}{without}.")
    if _is_gated(rule):
        told.append(f"At {chance:.4g}, that is below --min-probability {rule['min_probability']:g}.")
    if certificate:
        told.append(certificate["verdict"])
    subject = "It" if len(told) == 1 and chance is not None else "The rule"
    if holdout and summary["mode"] == "decision":
        told.append(f"{subject} changes {holdout['changed']:,} of the new {noun}s.")
    elif summary["mode"] == "decision" and rule["changed"] != summary["changed"]:
        aims = is_met(summary) and rule.get("aim") == "inside" and rule["changed"] > summary["changed"]
        why = ", as it aims inside the limits" if aims else ""
        told.append(f"{subject} changes {rule['changed']:,} of these{why}.")
    return joined(*told, *(each["message"] for each in summary["cautions"] if each["code"] == "uses_group"))


def _next_step(summary: Json, noun: str) -> str:
    holdout, certificate = summary["holdout"], summary["certificate"]
    if not is_met(summary):
        if summary["status"] == "unsolved" and summary["timed_out"]:
            return "Raise --time-limit, and run this again."
        return "Ease a requirement, and run this again. rba sweep shows what each limit costs."
    saving = "" if "folder" in summary else "--out DIR saves the fix and the rule."
    if (certificate and not certificate["certified"]) or _clear_miss(holdout) or _is_unlikely(summary):
        short = summary["rule"].get("too_small") or {}
        more = f"about {short['total_items_needed']:,}" if short.get("total_items_needed") else "more"
        ways = [f"Fit on {more} {noun}s", "ease the limit"]
        if short and short["items_needed"] is None and not short.get("hidden"):
            ways = ["Ease the limit"]
        if all(family(each).streams for each in summary["after"]["requirements"]):
            ways.append("steer each decision with rba apply --state")
        return joined(f"{', or '.join(ways)}.", saving)
    testing = "" if holdout or certificate else f"Test the rule on other {noun}s with --holdout."
    file = shlex.quote(str(PurePath(summary.get("folder", ""), "rule.json")))
    labels = summary["mode"] == "decision" and summary["after"]["basis"] not in ("continuous", "ranking")
    serving = ", or over HTTP with rba serve" if labels else ""
    return joined(testing, saving, f"Decide new {noun}s with rba apply {file}{serving}.")


def changed(counts: Mapping[str, Any], group_known: bool) -> str:
    """One sentence. A predicted group can change without the label, so the two are told apart."""
    count, items = counts["changed"], counts["items"]
    text = f"Changed {count:,} of {plural(items, 'item')} ({percent(count / items if items else 0)})"
    if group_known and not counts["changed_groups"]:
        return f"{text}."
    return f"{text}: the label of {counts['changed_labels']:,}, the group of {counts['changed_groups']:,}."


def label_cost(summary: Json) -> str:
    """What a calibration of labels changed, and what that cost.

    Where the true labels measure the cost, the model's own estimate of it is left to the details.
    """
    if not summary["score_lost"] and not summary["changed"]:
        return f"Changed none of {plural(summary['items'], 'item')}, so no score was lost."
    text, key = changed(summary, summary["group_known"]), task_score(summary["after"])
    had, has = summary["before"][key], summary["after"][key]
    kind = summary["rule"].get("score_kind")
    if kind == "decision":
        text += " Within a group, they are drawn by lot."
    if had is not None and has is not None:
        return f"{text} {TASK_SCORES[key]} goes from {had:.2%} to {has:.2%}."
    if kind == "points":
        return f"{text} Within a group, they are those nearest the threshold."
    return text if kind == "decision" else f"{text} {score_lost(summary)}"


def score_lost(summary: Json) -> str:
    """The cost by the model's own scores."""
    lost = summary["score_lost"]
    if summary["objective"] != "accuracy" or summary["mode"] != "decision":
        return f"By the model's own scores, that costs {amount(lost)} {score_unit(summary)}{least(summary)}."
    wrong = f"about {plural(round(lost), 'correct decision')}" if lost >= 1 else "under 1 correct decision"
    return f"The model expects that to cost {wrong}{least(summary)}."


def least(summary: Json) -> str:
    """The end of a sentence on the score lost: how it stands to the least that is possible."""
    bound = summary["score_lost_bound"]
    if summary["status"] == "optimal":
        return ", the least possible"
    if summary["status"] == "feasible" and bound is not None and not bound_sees_truth(summary):
        return f", and no answer can cost less than {amount(bound)}"
    return ""


def score_unit(summary: Json) -> str:
    """Of score lost."""
    if summary.get("mode") == "distribution":
        return "nats of KL divergence"
    return _UNITS[summary["objective"]]


def bound_sees_truth(summary: Json) -> bool:
    """Whether the bound allows answers that look at each item's true label or group, as no rule can."""
    audit = summary["before"]
    return audit["blind"] == "true group" or any(family(each).needs_truth for each in audit["requirements"])
