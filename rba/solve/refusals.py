"""What the solvers cannot do, refused by name."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rba.constraints.families import NEED_TRUTH, RATES
from rba.constraints.options import Constraints
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.structures.decoder import Decoder
from rba.structures.items import Items


def require_linear(items: Items, constraints: Constraints) -> None:
    """A rate is linear in the decisions only while the size of its group is fixed."""
    structure = items.structure
    if (name := constraints.any_of(RATES)) and structure.enumerates and not structure.group_known:
        raise InputError(
            f"{name} compares rates, which need each item's group, and here the model predicts it: give the "
            "groups, or decide without them with --blind"
        )
    if (name := constraints.any_of(NEED_TRUTH)) and (items.believed is None or items.believed.true is None):
        raise InputError(
            f"{name} needs the true labels: add a true_label column, or name it with --true-label"
        )


def watched(items: Items, constraints: Constraints) -> Items:
    """A decoder that is stopped if its groups make a requirement meaningless."""
    decoder = items.structure
    if not isinstance(decoder, Decoder):
        return items
    rate, groups = constraints.any_of(RATES), np.sort(decoder.decode().decisions.group)

    def watch(decisions: Decisions) -> None:
        if rate and not np.array_equal(np.sort(decisions.group), groups):
            raise InputError(
                f"{rate} compares rates, and the decoder changed the sizes of the groups: give each item, or "
                "each token, the same group in every output"
            )
        if constraints.total and (decisions.group[decisions.pairs()[0]] == NONE).any():
            raise InputError("--total cannot steer a decoder's outputs that have no group: give each a group")

    return replace(items, structure=decoder.watched(watch))
