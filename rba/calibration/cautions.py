"""What a calibration's figures do not say by themselves. Its audits carry warnings of their own."""

from __future__ import annotations

from rba.auditing import Audit
from rba.auditing.words import percent, plural
from rba.calibration.changes import Changes
from rba.calibration.result import Holdout
from rba.rule import Rule
from rba.solve.solution import Solution


def cautions(
    rule: Rule, rule_after: Audit, changes: Changes, solution: Solution, holdout: Holdout | None
) -> list[str]:
    found = []
    if solution.timed_out and solution.feasible:
        found.append("The time limit cut the search short, so another run may give another answer.")
    if rule.mode == "distribution" and rule_after.violations:
        found.append(
            f"Taking each item's likeliest output leaves {plural(rule_after.violations, 'label')} outside "
            "the margin. To constrain decisions, leave out --mode distribution."
        )
    regrouped = changes.changed - changes.changed_labels
    if changes.changed_groups and 2 * regrouped > changes.changed:
        found.append(
            f"In {percent(regrouped / changes.changed)} of the changes only the predicted group moved: that "
            "alters what the model says, not who gets a label."
        )
    if rule.group_known and (changes.changed or rule.offsets.any()):
        found.append("The fix uses each item's group to decide, which the law forbids in some uses.")
    if holdout is not None and not holdout.after.constrained:
        found.append(f"No label could be checked in {holdout.corpus}, of {plural(holdout.items, 'item')}.")
    return found
