"""What the families need to know of a corpus: who is compared with whom, and the shares and sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from rba.check.demands import Division, Totals, added, decimal
from rba.check.ledger import Sheet
from rba.constraints.options import Constraints
from rba.core.errors import InputError
from rba.core.names import listing, lookup, quoted
from rba.core.reference import Reference


@dataclass(frozen=True, eq=False)
class Facts:
    """`before` are the model's own totals, and `sizes` the totals if every item got every label."""

    reference: Reference
    constraints: Constraints
    sheet: Sheet
    before: Sequence[Totals]
    sizes: Sequence[Totals]
    whole: bool

    @property
    def slack(self) -> Fraction:
        """Sums of fractions depend on their order. This near a limit, they are on it."""
        return Fraction(0 if self.whole else 1, 10**11)

    @property
    def enough(self) -> int:
        """The predictions that a label needs to be checked."""
        return max(int(self.constraints.min_predicted), 1)

    @cached_property
    def chosen(self) -> list[int]:
        labels, given = self.sheet.labels, self.constraints.labels
        wanted = set(labels if given is None else given)
        if strangers := sorted(wanted - {*labels, *self.reference.labels}):
            raise InputError(
                f"the label {strangers[0]!r} to be checked is in neither reference nor predictions"
            )
        return [label for label, name in enumerate(labels) if name in wanted]

    @cached_property
    def divisions(self) -> dict[int, list[Division]]:
        """For each group column that is held on its own, or for all together: a division in each stratum."""
        groups, columns = self.sheet.groups, list(self.reference.attributes.values())
        own = len(columns) - len(self.constraints.within)
        if self.constraints.within and own < 1:
            raise InputError("--within needs its column beside the group, in the scores and in any reference")
        apart = self.constraints.each_group and own > 1
        if not (apart or self.constraints.within):
            return {0: [{name: [group] for group, name in enumerate(groups)}]}
        place = {name: group for group, name in enumerate(groups)}
        found: dict[int, dict[tuple[str, ...], Division]] = defaultdict(lambda: defaultdict(dict))
        for group, *values in zip(self.reference.groups, *columns, strict=True):
            stratum = tuple(values[own:])
            for column, names in enumerate([[value] for value in values[:own]] if apart else [values[:own]]):
                if all(names) and all(stratum):
                    name = " in ".join(" & ".join(each) for each in (names, stratum) if each)
                    found[column][stratum].setdefault(name, []).append(place[group])
        return {column: list(strata.values()) for column, strata in found.items()}

    def targets(self, division: Division) -> Iterator[tuple[int, dict[str, Fraction]]]:
        """Each label with enough training examples in a division, and its shares in the reference."""
        reference = self.reference
        places = {name: [self._in_reference[g] for g in each] for name, each in division.items()}
        columns = [column for each in places.values() for column in each]
        for label in self.chosen if len(division) > 1 else ():
            row = self._reference_rows.get(self.sheet.labels[label])
            if row is None or (shares := reference.shares[row]) is None:
                continue
            own = {name: sum((shares[c] for c in each), Fraction(0)) for name, each in places.items()}
            examples = None if reference.counts is None else reference.counts.table[row, columns].sum()
            total = sum(own.values())
            if total and (examples is None or decimal(examples) >= self.constraints.min_count):
                yield label, {name: share / total for name, share in own.items()}

    def items(self, groups: list[int]) -> Fraction:
        return added(self.sizes[0], groups)

    def predicted(self, totals: Totals) -> Fraction:
        """A label's count among the items with a group."""
        return added(totals, self.sheet.columns())

    def place(self, label: str | None, option: str) -> int | None:
        labels = self.sheet.labels
        if label is None:
            return None
        if (found := int(lookup([label], labels)[0])) < 0:
            raise InputError(f"{option} names the label {quoted(label)}, which is none of {listing(labels)}")
        return found

    @cached_property
    def _in_reference(self) -> list[int]:
        place = {name: column for column, name in enumerate(self.reference.groups)}
        return [place[name] for name in self.sheet.groups]

    @cached_property
    def _reference_rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.reference.labels)}
