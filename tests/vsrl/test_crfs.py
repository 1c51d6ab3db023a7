"""Both CRFs against a plain enumeration of their outputs."""

import csv
import itertools

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from vsrl import FrameCRF, FrameSpace, LabelSpace, MultiLabelCRF
from vsrl.crf.segments import MOST_PADDING, Segments

NOUNS = ["", "man", "boy", "woman", "dog", "pan", "park"]
NOUN_GROUPS = {"man": "m", "boy": "m", "woman": "w"}


def frame_problem(rng):
    """A CRF, its outputs, and a 0/1 row of the potentials that each output adds up."""
    slots = {"raining": {"place": ["", "park"]}}
    for verb in range(rng.integers(1, 4)):
        roles = rng.permutation(["agent", "tool", "place"])[: rng.integers(0, 4)].tolist()
        slots[f"v{verb}"] = {role: rng.permutation(NOUNS)[: rng.integers(1, 6)].tolist() for role in roles}
    crf = FrameCRF(FrameSpace(slots, ["m", "w"], NOUN_GROUPS))
    names = [*slots, *((v, r, n) for v in slots for r in slots[v] for n in slots[v][r])]
    width = max(map(len, slots.values()))
    outputs, rows = [], []
    for code, (verb, roles) in enumerate(slots.items()):
        for places in itertools.product(*(range(len(nouns)) for nouns in roles.values())):
            used = {verb, *((verb, role, roles[role][p]) for role, p in zip(roles, places, strict=True))}
            outputs.append((code, (*places, *[-1] * (width - len(places)))))
            rows.append([name in used for name in names])
    return crf, outputs, torch.tensor(rows, dtype=torch.float64)


def label_problem(rng):
    labels, groups = rng.integers(1, 5), rng.integers(1, 4)
    crf = MultiLabelCRF(LabelSpace([f"l{i}" for i in range(labels)], [f"g{i}" for i in range(groups)]))
    outputs = list(itertools.product(range(groups), itertools.product([False, True], repeat=labels)))
    rows = torch.zeros(len(outputs), crf.size, dtype=torch.float64)
    for row, (group, on) in zip(rows, outputs, strict=True):
        row[group] = 1
        row[groups + group * labels :][:labels] = torch.tensor(on)
    return crf, outputs, rows


def draw(make, seed):
    rng = np.random.default_rng(seed)
    crf, outputs, rows = make(rng)
    # Every other problem has whole numbers, and so many ties.
    potentials = torch.tensor(rng.normal(size=(3, crf.size)).round(0 if seed % 2 else 9))
    return crf, outputs, rows, potentials


both = pytest.mark.parametrize("make", [frame_problem, label_problem])
SEEDS = range(12)


@both
def test_partition_and_marginals(make):
    for seed in SEEDS:
        crf, _, rows, potentials = draw(make, seed)
        scores = potentials @ rows.T
        torch.testing.assert_close(crf.log_partition(potentials), scores.logsumexp(1))
        torch.testing.assert_close(crf.marginals(potentials), scores.softmax(1) @ rows)


@both
@pytest.mark.parametrize("k", [1, 2, 7, 200])
def test_top_k_lists_distinct_outputs_with_the_best_scores(make, k):
    for seed in SEEDS:
        crf, outputs, rows, potentials = draw(make, seed)
        real = min(k, len(outputs))
        for scores, found, first, rest in zip(potentials @ rows.T, *crf.top_k(potentials, k), strict=True):
            picked = [
                outputs.index((a, tuple(b)))
                for a, b in zip(first[:real].tolist(), rest.tolist(), strict=False)
            ]
            assert len(set(picked)) == real
            torch.testing.assert_close(found[:real], scores.topk(real).values)
            torch.testing.assert_close(found[:real], scores[picked])
            assert found[real:].isneginf().all()


@both
def test_decode_finds_a_best_output(make):
    for seed in SEEDS:
        crf, outputs, rows, potentials = draw(make, seed)
        for scores, found, first, rest in zip(potentials @ rows.T, *crf.decode(potentials), strict=True):
            torch.testing.assert_close(found, scores.max())
            torch.testing.assert_close(found, scores[outputs.index((first.item(), tuple(rest.tolist())))])


def assert_same_loss(loss, expected, potentials):
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), potentials) for value in (loss, expected)))


def test_frame_loss_is_the_probability_of_any_distinct_frame():
    for seed in SEEDS:
        crf, outputs, rows, potentials = draw(frame_problem, seed)
        potentials.requires_grad_()
        verb = outputs[-1][0]
        mine = [i for i, (code, _) in enumerate(outputs) if code == verb]
        picked = [mine[0], mine[-1], mine[0]]
        absent = [-1] * len(outputs[0][1])
        nouns = torch.tensor([[*(outputs[i][1] for i in picked), absent]] * 3)
        expected = -(potentials @ rows.T).log_softmax(1)[:, sorted(set(picked))].logsumexp(1)
        assert_same_loss(crf(potentials, torch.tensor([verb] * 3), nouns), expected, potentials)


@pytest.mark.parametrize("group", [0, -1])
def test_label_loss_sums_out_an_unknown_group(group):
    for seed in SEEDS:
        crf, outputs, rows, potentials = draw(label_problem, seed)
        potentials.requires_grad_()
        on = outputs[seed % len(outputs)][1]
        picked = [i for i, output in enumerate(outputs) if output[1] == on and group in (-1, output[0])]
        expected = -(potentials @ rows.T).log_softmax(1)[:, picked].logsumexp(1)
        assert_same_loss(
            crf(potentials, torch.tensor([group] * 3), torch.tensor([on] * 3)), expected, potentials
        )


def test_compression_keeps_the_best_frame_and_the_mass_of_each_verb_and_group():
    for seed in SEEDS:
        crf, outputs, rows, potentials = draw(frame_problem, seed)
        scores, space = potentials @ rows.T, crf.space
        (compressed, best), mass = crf.compress(potentials), crf.log_marginals(potentials)
        cells = [(v, NOUN_GROUPS.get(space.named(v, nouns).get("agent"))) for v, nouns in outputs]
        for verb, (group, name) in itertools.product(range(len(space.labels)), enumerate(["m", "w", None])):
            mine = [i for i, cell in enumerate(cells) if cell == (verb, name)]
            torch.testing.assert_close(mass[:, verb, group], scores.log_softmax(1)[:, mine].logsumexp(1))
            if not mine:
                assert compressed[:, verb, group].isneginf().all()
                continue
            torch.testing.assert_close(compressed[:, verb, group], scores[:, mine].amax(1))
            frames = space.frames(best.numpy(), np.full(3, verb), np.full(3, group))
            kept = [outputs.index((verb, tuple(frame))) for frame in frames.tolist()]
            assert set(kept) <= set(mine)
            torch.testing.assert_close(compressed[:, verb, group], scores[range(3), kept])


@both
def test_huge_potentials_stay_finite(make):
    crf, _, _, potentials = draw(make, 0)
    assert crf.marginals(potentials.float() * 1e6).isfinite().all()


@both
def test_potentials_of_another_size_are_refused(make):
    crf = draw(make, 0)[0]
    with pytest.raises(ValueError, match=f"not \\[B, {crf.size}\\]"):
        crf.decode(torch.zeros(1, crf.size + 1))


def test_ragged_segments_need_few_buckets_and_little_padding():
    segment = np.repeat(np.arange(336), np.arange(7, 343))
    segments = Segments(segment)
    assert len(segments.shapes) <= 30
    assert len(segments.columns) <= len(segment) * (1 + MOST_PADDING / 2)


def every_method(crf, potentials, targets):
    results = [crf(potentials, *targets), crf.marginals(potentials)]
    results += [*crf.decode(potentials), *crf.top_k(potentials, 3)]
    if isinstance(crf, FrameCRF):
        results += [*crf.compress(potentials), crf.log_marginals(potentials)]
    return results


def first_output(outputs, crf, device):
    first, rest = (torch.tensor([value] * 3, device=device) for value in outputs[0])
    return first, rest[:, None] if isinstance(crf, FrameCRF) else rest


@both
def test_nothing_leaves_the_device_or_reads_a_value(make):
    crf, outputs, _, potentials = draw(make, 2)
    # Meta tensors hold no values, and fake ones are strict about mixing devices.
    crf, targets = crf.to("meta"), first_output(outputs, crf, "meta")
    with FakeTensorMode(allow_non_fake_inputs=True):
        results = every_method(crf, potentials.float().to("meta"), targets)
    assert {result.device.type for result in results} == {"meta"}


@both
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_agrees_with_the_cpu(make):
    crf, outputs, _, potentials = draw(make, 2)
    expected = every_method(crf, potentials, first_output(outputs, crf, "cpu"))
    found = every_method(crf.cuda(), potentials.cuda(), first_output(outputs, crf, "cuda"))
    torch.testing.assert_close(found, expected, check_device=False)


def test_the_real_slots_are_padded_by_under_a_tenth(real_data):
    with (real_data / "imsitu/slot_sizes.csv").open() as file:
        sizes = [int(row["nouns"]) for row in csv.DictReader(file)]
    assert len(Segments(np.repeat(np.arange(len(sizes)), sizes)).columns) < 1.1 * sum(sizes)
