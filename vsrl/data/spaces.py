"""What each CRF can output, by name, and where that stands in its arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rba.core.arrays import Bools, Ints
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from vsrl.data.items import Item, Split

AGENT_ROLES = ("agent", "agents")
MOST_POTENTIALS = 5_000_000
MOST_ROLES = 32
MOST_NOUNS = np.iinfo(np.int16).max


class LabelSpace:
    """The outputs of a `MultiLabelCRF`.

    Args:
        labels: The names of the labels, such as objects.
        groups: The names of the groups, of which an output has one.

    Examples:
        >>> LabelSpace(["fork", "kite"], ["man", "woman"]).groups
        ('man', 'woman')
    """

    def __init__(self, labels: Sequence[str], groups: Sequence[str]) -> None:
        self.labels, self.groups = _names(labels, "labels"), _names(groups, "groups")
        if not self.labels or not self.groups:
            raise InputError("the model needs at least one label and one group")
        _check_size(len(self.labels) * len(self.groups))

    def to_dict(self) -> dict[str, Any]:
        return {"labels": list(self.labels), "groups": list(self.groups)}

    def targets(self, split: Split) -> tuple[Ints, Bools]:
        """`group[N]` and `on[N, L]`, for the loss. Labels that the space lacks are dropped."""
        known = annotations_in(split, self)
        row, label = known.pairs()
        on = np.zeros((len(split), len(known.labels)), dtype=bool)
        on[row, label] = True
        return known.group, on[:, : len(self.labels)]


class FrameSpace:
    """The outputs of a `FrameCRF`.

    Args:
        slots: `slots[verb][role]` lists the nouns that can fill that role. The empty noun leaves it unfilled.
        groups: The names of the agents' groups.
        noun_groups: The group of each agent that has one.

    Examples:
        >>> FrameSpace({"cooking": {"agent": ["man", "woman"]}}).named(0, [1])
        {'agent': 'woman'}
    """

    def __init__(
        self,
        slots: Mapping[str, Mapping[str, Sequence[str]]],
        groups: Sequence[str] = (),
        noun_groups: Mapping[str, str] | None = None,
    ) -> None:
        self.labels, self.groups = _names(list(slots), "verbs"), _names(groups, "groups")
        self.noun_groups = dict(noun_groups or {})
        self.slots = {
            verb: {role: _names(roles[role], f"nouns of {verb}") for role in _names(list(roles), "roles")}
            for verb, roles in slots.items()
        }
        self.nouns = tuple(noun for roles in self.slots.values() for slot in roles.values() for noun in slot)
        self._check()
        shape = len(self.labels), max(map(len, self.slots.values()))
        self.slot_size = np.zeros(shape, dtype=np.int64)
        for verb, roles in enumerate(self.slots.values()):
            self.slot_size[verb, : len(roles)] = [len(slot) for slot in roles.values()]
        ends = self.slot_size.cumsum().reshape(shape)
        self.slot_start = np.where(self.slot_size > 0, ends - self.slot_size, 0)
        self.segment, self.segment_start, self.frame_segments = self._segments()

    def to_dict(self) -> dict[str, Any]:
        slots = {verb: {r: list(nouns) for r, nouns in roles.items()} for verb, roles in self.slots.items()}
        return {"slots": slots, "groups": list(self.groups), "noun_groups": self.noun_groups}

    def targets(self, split: Split) -> tuple[Ints, Ints]:
        """`verb[N]` and `nouns[N, A, R]`, for the loss. What the space or an item lacks is -1."""
        verb = annotations_in(split, self).label
        frames = max([1, *(len(item.frames) for item in split.items)])
        nouns = np.full((len(split), frames, self.slot_size.shape[1]), NONE, dtype=np.int64)
        places: dict[tuple[str, str], dict[str, int]] = {}
        for row, item in enumerate(split.items):
            for column, (role, slot) in enumerate(self._roles(item, split.source).items()):
                if (key := (item.labels[0], role)) not in places:
                    places[key] = {noun: place for place, noun in enumerate(slot)}
                found = [places[key].get(frame.get(role, ""), NONE) for frame in item.frames]
                nouns[row, : len(found), column] = found
        return np.where(verb < len(self.labels), verb, NONE), nouns

    def frames(self, best: Ints, verb: Ints, group: Ints) -> Ints:
        """The nouns `[N, R]` of each item's best frame with this verb and group (-1 for none).

        `best[N, S]` comes from `FrameCRF.compress`.
        """
        segments = self.frame_segments[verb, group]
        nouns = np.take_along_axis(best, np.minimum(segments, best.shape[1] - 1), axis=1)
        return np.where(segments < best.shape[1], nouns, NONE)

    def named(self, verb: int, nouns: Sequence[int]) -> dict[str, str]:
        """One frame as `{role: noun}`."""
        roles = self.slots[self.labels[verb]]
        return {role: slot[place] for (role, slot), place in zip(roles.items(), nouns, strict=False)}

    def _roles(self, item: Item, source: str) -> Mapping[str, tuple[str, ...]]:
        roles = self.slots.get(item.labels[0], {})
        strange = sorted({role for frame in item.frames for role in frame} - set(roles))
        if roles and strange:
            raise InputError(
                f"{source}, image {item.id!r}: {item.labels[0]!r} had no role {strange[0]!r} in training: "
                f"use {', '.join(roles)}"
            )
        return roles

    def _check(self) -> None:
        if not self.nouns:
            raise InputError("no verb has a role: give each frame as {role: noun}")
        widest = max(map(len, self.slots.values()))
        _check_size(max(len(self.nouns), len(self.labels) * (len(self.groups) + 1) * widest))
        for verb, roles in self.slots.items():
            if len(roles) > MOST_ROLES or not all(0 < len(slot) <= MOST_NOUNS for slot in roles.values()):
                raise InputError(
                    f"the verb {verb!r} may have up to {MOST_ROLES} roles, of 1 to {MOST_NOUNS:,} nouns each"
                )
        for noun, group in self.noun_groups.items():
            if group not in self.groups:
                raise InputError(f"the noun {noun!r} has the group {group!r}, which is not among the groups")

    def _segments(self) -> tuple[Ints, Ints, Ints]:
        """A segment is the nouns of one slot or, in an agent's slot, those of one group.

        `frame_segments[V, G + 1, R]` lists the segments from which the frames of each verb and group draw,
        with S for "no such role" and S + 1 for "no such agent".
        """
        none, no_role, no_agent = len(self.groups), -2, -1
        code = {noun: self.groups.index(group) for noun, group in self.noun_groups.items()}
        segment = np.empty(len(self.nouns), dtype=np.int64)
        table = np.full((len(self.labels), none + 1, self.slot_size.shape[1]), no_role)
        starts: list[int] = []
        for verb, roles in enumerate(self.slots.values()):
            agent = next((role for role in AGENT_ROLES if role in roles), None)
            for column, (role, slot) in enumerate(roles.items()):
                start = self.slot_start[verb, column]
                if role == agent:
                    present, kind = np.unique([code.get(noun, none) for noun in slot], return_inverse=True)
                    table[verb, :, column] = no_agent
                    table[verb, present, column] = len(starts) + np.arange(len(present))
                else:
                    kind = np.zeros(len(slot), dtype=np.int64)
                    table[verb, :, column] = len(starts)
                segment[start : start + len(slot)] = len(starts) + kind
                starts += [start] * (kind.max() + 1)
            if agent is None:
                table[verb, :none, 0] = no_agent
        return segment, np.array(starts), table % (len(starts) + 2)


Space: TypeAlias = LabelSpace | FrameSpace


def space_from_dict(stored: Mapping[str, Any]) -> Space:
    return FrameSpace(**stored) if "slots" in stored else LabelSpace(**stored)


def annotations_in(split: Split, space: Space) -> Decisions:
    """The annotations as positions in the space. Labels that it lacks come after its own."""
    groups: dict[str | None, int] = {None: NONE} | {name: i for i, name in enumerate(space.groups)}
    labels = {name: i for i, name in enumerate(space.labels)}
    pairs = []
    for row, item in enumerate(split.items):
        if item.group not in groups:
            raise InputError(
                f"{split.source}, image {item.id!r}: unknown group {item.group!r}; the model knows "
                f"{', '.join(space.groups)}"
            )
        pairs += sorted((row, labels.setdefault(name, len(labels))) for name in item.labels)
    rows, label = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    group = np.array([groups[item.group] for item in split.items], dtype=np.int64)
    return Decisions(
        tuple(labels), space.groups, label, group, rows if isinstance(space, LabelSpace) else None
    )


def _names(names: Sequence[str], what: str) -> tuple[str, ...]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise InputError(f"the {what} must be a list of names")
    if len(set(names)) < len(names):
        raise InputError(f"the {what} must each be named once")
    return tuple(names)


def _check_size(potentials: int) -> None:
    if potentials > MOST_POTENTIALS:
        raise InputError(
            f"the model would need {potentials:,} potentials an image, and the limit is {MOST_POTENTIALS:,}: "
            "use fewer labels or groups"
        )
