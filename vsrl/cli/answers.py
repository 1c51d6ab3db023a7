"""The answers of `vsrl predict` as a table, as captions and as columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rich.console import Group, RenderableType

from rba.report import terminal
from vsrl.scoring.answers import ImageAnswer

MOST_SHOWN = 50


def _parts(answer: ImageAnswer) -> list[tuple[str, float]]:
    """The output as texts with their probabilities: the verb and its roles, or the group and its labels."""
    if answer.roles or answer.group is None:
        roles = [
            (f"{name}: {role.word}", role.probability) for name, role in answer.roles.items() if role.noun
        ]
        return [*answer.labels.items(), *roles]
    return [(answer.group, answer.group_probability), *answer.labels.items()]


def _in_brief(answer: ImageAnswer) -> str:
    return ", ".join(f"{text} {probability:.0%}" for text, probability in _parts(answer))


def caption(new: ImageAnswer, old: ImageAnswer) -> list[tuple[str, float | None]]:
    was = ", ".join(filter(None, [old.group, *old.labels]))
    return [*_parts(new), *([] if new.same_output(old) else [(f"was {was}", None)])]


def one_answer(answer: ImageAnswer, before: ImageAnswer | None) -> RenderableType:
    table = terminal.table(answer.id, "Probability")
    for text, probability in _parts(answer):
        table.add_row(terminal.plain(text), f"{probability:.1%}")
    table.add_section()
    table.add_row("All of it, exactly", f"{answer.probability:.1%}")
    others = ", ".join(f"{label} {probability:.0%}" for label, probability in answer.runners_up.items())
    lines = [f"Runners-up: {others}"] * bool(others) + (
        [f"Without the rule: {_in_brief(before)}"] if before else []
    )
    return terminal.stack(table, Group(*map(terminal.plain, lines)) if lines else None)


def many_answers(final: Sequence[ImageAnswer], plain: Sequence[ImageAnswer]) -> RenderableType:
    pairs = list(zip(final[:MOST_SHOWN], plain, strict=False))
    columns = {"Photo": [new.id for new, _ in pairs], "Answer": [_in_brief(new) for new, _ in pairs]}
    if any(was := ["" if new.same_output(old) else _in_brief(old) for new, old in pairs]):
        columns["Without the rule"] = was
    return terminal.Fitted(dict(columns), left=3)


def csv_columns(final: Sequence[ImageAnswer], *, frames: bool) -> dict[str, Any]:
    labels = [list(answer.labels) for answer in final]
    return {
        "id": [answer.id for answer in final],
        **({"label": [verb for (verb,) in labels]} if frames else {"labels": labels}),
        "group": [answer.group or "" for answer in final],
        "probability": [answer.probability for answer in final],
    }
