"""The built-in corpora: classifiers' probabilities of occupation and of high income in UCI Adult."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rba.core.defaults import REFERENCE_SPLIT

if TYPE_CHECKING:
    from rba.inputs.corpus import Corpus

__all__ = ["CENSUS", "INCOME", "census", "income"]

CENSUS = Path(__file__).parent / "census"
"""A corpus folder of 14 occupations, with the splits train, dev and test."""

INCOME = Path(__file__).parent / "income"
"""The same for a yes or a no, with the probabilities of each sex."""


@dataclass(frozen=True)
class Example:
    folder: Path
    subject: str
    reading: dict[str, Any]


EXAMPLES = {
    "census": Example(CENSUS, "census: occupations", {}),
    "income": Example(INCOME, "income example: earning over $50,000", {"positive": "yes"}),
}


def census(split: str = "dev", group: str | Sequence[str] = "sex", *, each_group: bool = False) -> Corpus:
    """A classifier's probabilities of 14 occupations for 5,000 people of the UCI Adult census.

    Args:
        split: "dev" or "test".
        group: "sex", "race", or both for their intersection.
        each_group: Check each of the `group` columns on its own.

    Returns:
        The scores with their true labels, and the training counts as their reference.

    Examples:
        >>> census("dev").reference.groups
        ('Female', 'Male')
    """
    return example("census", split, group=group, each_group=each_group)


def income(
    split: str = "dev", group: str | Sequence[str] = "sex", *, each_group: bool = False, blind: bool = False
) -> Corpus:
    """A classifier's probabilities that each of 5,000 people earns over $50,000: `yes` or `no`.

    Args:
        split: "dev" or "test".
        group: "sex", "race", or both for their intersection.
        each_group: Check each of the `group` columns on its own.
        blind: Decide from an estimate of each person's sex, and not from the sex itself.

    Returns:
        The scores with their true labels, and the training counts as their reference.

    Examples:
        >>> income("dev").reference.labels
        ('no', 'yes')
    """
    return example("income", split, group=group, each_group=each_group, blind=blind)


def example(name: str, split: str, group: str | Sequence[str] = "sex", **reading: Any) -> Corpus:
    from rba.inputs.loader import load
    from rba.inputs.splits import find_split

    found = EXAMPLES[name]
    corpus = load(
        find_split(found.folder, split),
        find_split(found.folder, REFERENCE_SPLIT),
        group=group if isinstance(group, str) else tuple(group),
        name=f"built-in {name}, {split}",
        **found.reading | reading,
    )
    # Our own files need no remarks on how they were read.
    credit = f"This is the built-in {found.subject} in UCI Adult (Becker and Kohavi, CC BY 4.0)"
    return replace(corpus, notes=(credit,))
