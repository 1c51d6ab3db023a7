"""One calibration: audit, solve, fit the rule, and audit again."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from rba.auditing import Audit
from rba.calibration.cautions import with_cautions
from rba.calibration.certificate import certified_rule, require_certifiable
from rba.calibration.held_out import as_sample
from rba.calibration.outcome import Decider, Outcome, measure
from rba.calibration.posing import Posed, Settings
from rba.calibration.result import Calibration, Holdout
from rba.constraints.options import KEEP, Constraints
from rba.core.cautions import ORDER, as_warnings, plain_notes
from rba.core.json_values import Json
from rba.inputs.corpus import Corpus
from rba.rule import Rule
from rba.rule.decoding import PartOutput, decide
from rba.rule.predictions import Predictions
from rba.rule.predictions_file import OnWorkers
from rba.solve.conflicts import conflicts, gentlest
from rba.solve.solver import Solution


def run(corpus: Corpus, constraints: Constraints, settings: Settings, holdout: Corpus | None) -> Calibration:
    posed = Posed(corpus, constraints, settings, holdout)
    corpus, holdout, constraints, plain = posed.corpus, posed.holdout, posed.constraints, posed.plain
    audit = partial(
        Outcome.audit, constraints=constraints, seed=settings.seed, against=settings.against, model=plain
    )
    before = audit(plain)
    require_something_checked(before)
    if settings.confidence:
        require_certifiable(posed)
    with posed.problem() as problem:
        solution = posed.solve(problem, settings.effort)
        rule, certificate = (
            certified_rule(posed, problem, solution)
            if settings.confidence
            else (posed.rule(problem, solution), None)
        )
        in_the_way = []
        if (
            not (solution.feasible or solution.timed_out or settings.distribution)
            and settings.solver == "dual"
        ):
            settings.tell("Finding the nearest limits that can be met")
            in_the_way = conflicts(problem, settings.effort)
            solution = gentlest(problem, solution, in_the_way, settings.effort)

    settings.tell("Auditing the answer")
    answer = posed.decider(solution) if settings.scheduler else remembered(posed.decider(solution), corpus)
    # In distribution mode the rule is the answer, and what is left to show is its top decisions.
    outcomes = posed.measure([answer] if settings.distribution else [answer, ruled(rule)])
    after, rule_after = audit(outcomes[0]), audit(outcomes[-1], seed=None, decisions=True)

    measured = None
    if holdout is not None:
        settings.tell("Measuring the rule on new items")
        old, new = measure(
            holdout, [None, ruled(rule)], expected=settings.distribution, scheduler=settings.scheduler
        )
        audit = partial(audit, constraints=scaled(constraints, old.weight / plain.weight), model=old)
        measured = Holdout(
            corpus=holdout.name,
            items=new.changes.items,
            **new.changes.to_dict(),
            before=audit(old),
            after=as_sample(audit(new), new.changes.items, new.changes.changed),
        )

    def decided() -> Iterator[PartOutput]:
        first = 0
        for number, load in enumerate(corpus.parts):
            yield (each := answer(load(), number, first))
            first += len(each.output.scores)

    result = Calibration(
        corpus=corpus.name,
        mode=settings.mode,
        solver=settings.solver,
        constraints=constraints.to_dict(),
        objective=posed.view.objective,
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
        rule_changed=outcomes[-1].changes.changed,
        rule_after=rule_after,
        holdout=measured,
        certified=None if certificate is None else certificate["certified"],
        certificate=certificate,
        check=_checked(posed, solution) if settings.check else None,
        history=[asdict(step) for step in solution.history],
        notes=plain_notes(notes := notes_of(corpus, holdout, plain)),
        warnings=[],
        predictions=Predictions(decided, _on_workers(posed, answer)),
    )
    return with_cautions(result, as_warnings(notes))


def without_rule(result: Calibration) -> Calibration:
    """An answer that changed nothing, with a rule that changes nothing: it no longer aims inside the
    limits.
    """
    rule = replace(
        result.rule, offsets=np.zeros_like(result.rule.offsets), slopes=None, ungrouped=None, temperature=0.0
    )
    doubts = [each for each in result.cautions if each["code"] not in ORDER]
    return with_cautions(replace(result, rule=rule, rule_changed=0, rule_after=result.after), doubts)


def _on_workers(posed: Posed, answer: Decider) -> OnWorkers | None:
    scheduler = posed.settings.scheduler
    return None if scheduler is None else OnWorkers(scheduler, posed.corpus.parts, posed.plain.sizes, answer)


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


def _checked(posed: Posed, solution: Solution) -> Json:
    from rba.check import check

    settings, loaders = posed.settings, posed.loaders
    verdict = check(
        loaders,
        posed.corpus.reference,
        posed.constraints,
        lambda structure, number: solution.output(loaders[number](), number),
        time_limit=settings.time_limit,
        seed=settings.seed,
        progress=lambda stage: settings.tell(f"Checking: {stage}"),
    )
    return verdict.to_dict()
