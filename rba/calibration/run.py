"""One calibration: audit, solve, fit the rule, and audit again."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from rba.auditing import Audit
from rba.auditing.verdict import verdict
from rba.calibration.cautions import with_cautions
from rba.calibration.certificate import certified_rule, require_certifiable
from rba.calibration.job import Job, Settings
from rba.calibration.outcome import Decider, Outcome, measure
from rba.calibration.result import Calibration, Holdout
from rba.constraints.findings import Finding, refuse_unsettled
from rba.constraints.options import KEEP, Constraints
from rba.core.cautions import as_warnings, plain_notes
from rba.core.json_values import Json
from rba.core.names import file_name
from rba.inputs.corpus import Corpus
from rba.rule import Rule
from rba.rule.decoding import PartOutput, decide
from rba.rule.predictions import Predictions
from rba.rule.predictions_file import OnWorkers
from rba.solve.conflicts import conflicts, gentlest
from rba.solve.solver import Solution


def run(corpus: Corpus, constraints: Constraints, settings: Settings, holdout: Corpus | None) -> Calibration:
    job = Job(corpus, constraints, settings, holdout)
    corpus, holdout, constraints, plain = job.corpus, job.holdout, job.constraints, job.plain
    audit = partial(
        Outcome.audit, constraints=constraints, seed=settings.seed, against=settings.against, model=plain
    )
    before = audit(plain)
    require_something_checked(before)
    if settings.confidence:
        require_certifiable(job)
    with job.problem() as problem:
        solution = first_found = job.solve(problem, settings.effort)
        in_the_way = []
        if (
            not (solution.feasible or solution.timed_out or settings.distribution)
            and settings.solver == "dual"
        ):
            settings.tell("Finding the nearest limits that can be met")
            in_the_way = conflicts(problem, settings.effort)
            solution = gentlest(problem, solution, in_the_way, settings.effort)
        # For error rates and --blind, an unmet answer's prices are the rule, so it follows the nearest.
        source = solution if problem.guesses else first_found
        certificate = None
        if settings.confidence:
            rule, shortage, certificate = certified_rule(job, problem, source)
        else:
            rule, shortage = job.rule(problem, source)

    settings.tell("Auditing the answer")
    answer = job.decider(solution) if settings.scheduler else remembered(job.decider(solution), corpus)
    # In distribution mode the rule is the answer, and what is left to show is its top decisions.
    outcomes = job.measure([answer] if settings.distribution else [answer, ruled(rule)])
    after, rule_after = audit(outcomes[0]), audit(outcomes[-1], seed=None, decisions=True)
    refuse_unsettled(after.requirements)

    measured = None
    if holdout is not None:
        settings.tell("Measuring the rule on new items")
        old, new = measure(
            holdout, [None, ruled(rule)], expected=settings.distribution, scheduler=settings.scheduler
        )
        audit = partial(audit, constraints=scaled(constraints, old.weight / plain.weight), model=old)
        measured = Holdout(
            corpus=file_name(holdout.name),
            items=new.changes.items,
            **new.changes.to_dict(),
            before=audit(old),
            after=_as_sample(audit(new), new.changes.items, new.changes.changed),
        )

    def decided() -> Iterator[PartOutput]:
        first = 0
        for number, load in enumerate(corpus.parts):
            yield (each := answer(load(), number, first))
            first += len(each.output.scores)

    result = Calibration(
        corpus=file_name(corpus.name),
        sources=tuple(each.source for each in (corpus, holdout) if each and each.source),
        mode=settings.mode,
        solver=settings.solver,
        constraints=constraints.to_dict(),
        objective=job.view.objective,
        conflicts=in_the_way,
        status=solution.status,
        timed_out=solution.timed_out,
        items=plain.changes.items,
        **outcomes[0].changes.to_dict(),
        score_lost=float(solution.score_lost),
        score_lost_bound=None if solution.score_lost_bound is None else float(solution.score_lost_bound),
        seconds=solution.seconds,
        group_known=plain.group_known,
        faults=[asdict(fault) for fault in solution.faults],
        before=before,
        after=after,
        rule=rule,
        too_small=shortage,
        min_probability=settings.min_probability,
        rule_changed=outcomes[-1].changes.changed,
        rule_after=rule_after,
        holdout=measured,
        certified=None if certificate is None else certificate["certified"],
        certificate=certificate,
        check=_checked(job, solution) if settings.check else None,
        history=[asdict(step) for step in solution.history],
        notes=plain_notes(notes := notes_of(corpus, holdout, plain)),
        warnings=[],
        predictions=Predictions(decided, _on_workers(job, answer)),
    )
    return with_cautions(result, as_warnings(notes))


def _as_sample(audit: Audit, items: int, changed: int) -> Audit:
    """No fixed rule hits a total on other items, so a miss counts only beyond the two samples' error."""
    errors = -ndtri(0.025 / max(sum(each["checked"] for each in audit.requirements), 1))

    def clear(total: Finding) -> bool:
        assert total["value"] is not None
        weight = (audit.items or items) / items
        value = total["value"] / weight
        if total["limit"] == KEEP:
            return bool(value > errors * (2 * changed) ** 0.5)
        nearest = np.clip(total["value"], *total["limit"]) / weight
        return bool(abs(value - nearest) > errors * (2 * nearest * max(1 - nearest / items, 0)) ** 0.5)

    findings = [each.copy() for each in audit.requirements]
    for each in findings:
        if each["name"] == "total" and each["conclusive"] and not clear(each):
            each["conclusive"] = 0
    audit = replace(audit, requirements=findings)
    return replace(audit, verdict=verdict(audit) | {"coverage": audit.verdict["coverage"]})


def _on_workers(job: Job, answer: Decider) -> OnWorkers | None:
    scheduler = job.settings.scheduler
    return None if scheduler is None else OnWorkers(scheduler, job.corpus.parts, job.plain.sizes, answer)


def require_something_checked(before: Audit) -> None:
    if all(finding["met"] is None for finding in before.requirements):
        before.require_checked()


def scaled(constraints: Constraints, factor: float) -> Constraints:
    """For other items, that many times as many: a total is then the same part of them."""
    if constraints.total == KEEP:
        return constraints
    totals = {
        label: ends
        if ends == KEEP
        else (math.floor(ends[0] * factor), min(math.ceil(ends[1] * factor), 1e17))
        for label, ends in constraints.total
    }
    return replace(constraints, total=totals)


def ruled(rule: Rule) -> Decider:
    return lambda part, number, first: decide(rule, part, first)


def remembered(answer: Decider, corpus: Corpus) -> Decider:
    """A corpus in one part keeps its output; shards are decoded again, as they are read again."""
    if len(corpus.parts) > 1:
        return answer
    only = answer(corpus.parts[0](), 0, 0)
    return lambda part, number, first: only


def notes_of(corpus: Corpus, holdout: Corpus | None, plain: Outcome) -> list[str]:
    notes = list(dict.fromkeys([*corpus.notes, *(holdout.notes if holdout else ())]))
    if plain.tokens:
        notes.append(f"The audits count {plain.tokens:,} tokens as items; changes count whole sequences")
    return notes


def _checked(job: Job, solution: Solution) -> Json:
    from rba.check import check

    settings, loaders = job.settings, job.loaders
    verdict = check(
        loaders,
        job.corpus.reference,
        job.constraints,
        lambda structure, number: solution.output(loaders[number](), number),
        time_limit=settings.time_limit,
        seed=settings.seed,
        progress=lambda stage: settings.tell(f"Checking: {stage}"),
    )
    return verdict.to_dict()
