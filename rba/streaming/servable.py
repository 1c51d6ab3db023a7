"""Which rules a stream can serve."""

from __future__ import annotations

from rba.constraints.families import NEED_TRUTH
from rba.rule import Rule

_FIXED = "use the rule without a state"


def why_unservable(rule: Rule) -> str | None:
    """The cause and the way out, or None where a stream can serve the rule."""
    constraints = rule.constraints
    if name := constraints.any_of(NEED_TRUTH):
        return f"a stream cannot keep {name}, as it never sees the true labels: {_FIXED}"
    if constraints.total:
        return (
            f"a stream cannot keep --total, as it does not know how many items will come: {_FIXED}, or "
            "calibrate without it"
        )
    if rule.blind:
        return f"a stream counts each item's group, which a --blind rule may not see: {_FIXED}"
    if rule.mode != "decision":
        return f"a stream counts decisions, and this rule is of --mode distribution: {_FIXED}"
    return None
