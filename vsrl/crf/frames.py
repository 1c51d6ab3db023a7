"""The imSitu CRF: a verb, and a noun for each of its roles."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vsrl.crf.segments import Segments
from vsrl.data.spaces import FrameSpace


class Frames(NamedTuple):
    """`nouns[..., R]` holds each noun's position in its slot, and -1 where the verb has fewer roles."""

    scores: Tensor
    verb: Tensor
    nouns: Tensor


class FrameCRF(nn.Module):
    """The CRF over a verb and a noun for each of its roles. It has no weights: put a network before it.

    p(frame) is proportional to exp(potential[verb] + the sum over roles of potential[verb, role, noun]).

    Every method takes `potentials[B, size]`: the V verbs, then the (verb, role, noun) triples in the order of
    `space.slots`. Given the verb the roles are independent, so all inference is exact.

    Args:
        space: The verbs, roles and nouns.

    Examples:
        >>> crf = FrameCRF(FrameSpace({"cooking": {"agent": ["man", "woman"], "food": ["", "pasta"]}}))
        >>> crf.decode(torch.tensor([[0.0, 1.0, 2.0, 0.0, 1.0]])).nouns
        tensor([[1, 1]])
    """

    slot_start: Tensor
    slot_size: Tensor
    segment: Tensor
    segment_start: Tensor
    frame_segments: Tensor

    def __init__(self, space: FrameSpace) -> None:
        super().__init__()
        self.space = space
        self.size = len(space.labels) + len(space.nouns)
        self.segments = Segments(space.segment)
        for name in ("slot_start", "slot_size", "segment", "segment_start", "frame_segments"):
            self.register_buffer(name, torch.tensor(getattr(space, name)), persistent=False)

    def forward(self, potentials: Tensor, verb: Tensor, nouns: Tensor) -> Tensor:
        """The loss `[B]`: minus the log-probability that the output is any of the frames `nouns[B, A, R]`.

        A frame that repeats counts once, and one with -1 for a role of its verb does not count.
        """
        verbs, triples = self._split(potentials)
        is_role = (self.slot_size[verb] > 0).unsqueeze(1)
        nouns = nouns.masked_fill(~is_role, 0)
        column = self.slot_start[verb].unsqueeze(1) + nouns.clamp(min=0)
        picked = triples.gather(1, column.flatten(1)).view_as(column).masked_fill(~is_role, 0)
        repeated = (nouns.unsqueeze(2) == nouns.unsqueeze(1)).all(dim=3).tril(-1).any(dim=2)
        frames = picked.sum(dim=2).masked_fill(repeated | (nouns < 0).any(dim=2), -torch.inf)
        return self.log_partition(potentials) - verbs.gather(1, verb[:, None])[:, 0] - frames.logsumexp(dim=1)

    def log_partition(self, potentials: Tensor) -> Tensor:
        """`[B]`: the logarithm of the summed weight of all frames."""
        verbs, triples = self._split(potentials)
        return self._by_group(verbs, self.segments.logsumexp(triples)).logsumexp(dim=(1, 2))

    def log_marginals(self, potentials: Tensor) -> Tensor:
        """`[B, V, G + 1]`: the log-probability of each verb with an agent of each group, "no group" last."""
        verbs, triples = self._split(potentials)
        return _normalised(self._by_group(verbs, self.segments.logsumexp(triples)))

    def marginals(self, potentials: Tensor) -> Tensor:
        """`[B, size]`: the probability that the output has each verb and each triple."""
        verbs, triples = self._split(potentials)
        totals = self.segments.logsumexp(triples)
        joint = _normalised(self._by_group(verbs, totals)).exp()
        shares = joint.unsqueeze(3).expand(-1, *self.frame_segments.shape).flatten(1)
        used = functional.pad(torch.zeros_like(totals), (0, 2))
        used = used.index_add(1, self.frame_segments.flatten(), shares)
        within = (triples - totals[:, self.segment]).exp()
        return torch.cat([joint.sum(dim=2), used[:, self.segment] * within], dim=1)

    def compress(self, potentials: Tensor) -> tuple[Tensor, Tensor]:
        """The best frame's score `[B, V, G + 1]` for each verb and group, and each segment's noun `[B, S]`.

        Constraints see only the verb and the group, so decoding these loses nothing. `space.frames` turns the
        nouns back into frames.
        """
        verbs, triples = self._split(potentials)
        best, column = self.segments.max(triples)
        return self._by_group(verbs, best), column - self.segment_start

    def decode(self, potentials: Tensor) -> Frames:
        """The most probable frame."""
        return Frames(*(field[:, 0] for field in self.top_k(potentials, 1)))

    def top_k(self, potentials: Tensor, k: int) -> Frames:
        """The k most probable frames `[B, k]`, best first. Where there are fewer, the rest score -inf."""
        verbs, triples = self._split(potentials)
        # The k best frames have verbs among the k whose own best frames are best.
        verb = self.compress(potentials)[0].amax(dim=2).topk(min(k, verbs.shape[1])).indices
        place = torch.arange(max(k, int(self.space.slot_size.max())), device=potentials.device)
        sizes = self.slot_size[verb].unsqueeze(3)
        column = (self.slot_start[verb].unsqueeze(3) + place).clamp(max=triples.shape[1] - 1)
        options = triples.gather(1, column.flatten(1)).view_as(column).masked_fill(sizes == 0, 0)
        worth, noun = options.masked_fill(place >= sizes.clamp(min=1), -torch.inf).topk(k)
        # A beam of k is exact for a sum of independent roles.
        scores, nouns = verbs.gather(1, verb).unsqueeze(2), noun.new_empty((*verb.shape, 1, 0))
        for role in range(noun.shape[2]):
            scores, pick = (scores.unsqueeze(3) + worth[:, :, role, None]).flatten(2).topk(k)
            earlier = nouns.take_along_dim((pick // k).unsqueeze(3), dim=2)
            nouns = torch.cat([earlier, noun[:, :, role].gather(2, pick % k).unsqueeze(3)], dim=3)
        scores, pick = scores.flatten(1).topk(k)
        verb, nouns = verb.gather(1, pick // k), nouns.flatten(1, 2).take_along_dim(pick.unsqueeze(2), dim=1)
        return Frames(scores, verb, nouns.masked_fill(nouns >= self.slot_size[verb], -1))

    def _split(self, potentials: Tensor) -> tuple[Tensor, Tensor]:
        if potentials.shape[1:] != (self.size,):
            raise ValueError(f"the potentials have shape {tuple(potentials.shape)}, not [B, {self.size}]")
        verbs, triples = potentials.split([len(self.space.labels), len(self.space.nouns)], dim=1)
        return verbs, triples

    def _by_group(self, verbs: Tensor, segments: Tensor) -> Tensor:
        table = functional.pad(functional.pad(segments, (0, 1)), (0, 1), value=-torch.inf)
        scores = verbs.unsqueeze(2)
        for role in self.frame_segments.unbind(2):
            scores = scores + table.gather(1, role.flatten().expand(len(table), -1)).unflatten(1, role.shape)
        return scores


def _normalised(scores: Tensor) -> Tensor:
    return scores - scores.logsumexp(dim=(1, 2), keepdim=True)
