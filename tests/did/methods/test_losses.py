"""Each method's loss against its formula, written out plainly."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import did
from did.methods import METHODS
from did.methods.reweighting import generalized_cross_entropy
from did.networks import Networks

LABELS = torch.arange(12) % 3


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def build(name):
    networks = Networks("mlp", (5,), 3)
    return METHODS[name](did.Setup(3, LABELS, 100, networks.network, networks.encoder, lambda rows: rows))


def batch(rows=range(12), step=0):
    rows = torch.tensor(list(rows))
    return did.Batch(5 * torch.randn(len(rows), 5), 5 * torch.randn(len(rows), 5), LABELS[rows], rows, step)


def gradients(loss, module):
    return torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)


def test_gce_is_the_cross_entropy_scaled_by_p_to_the_q():
    logits = torch.randn(12, 3, requires_grad=True)
    losses = cross_entropy(logits, LABELS, reduction="none")
    [ours] = torch.autograd.grad(12 * generalized_cross_entropy(logits, LABELS), logits, retain_graph=True)
    [theirs] = torch.autograd.grad((losses * (-losses.detach()).exp() ** 0.7).sum(), logits)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("block", [1, 3, 128])
def test_lff_weights_follow_equation_4_with_running_losses(block, monkeypatch):
    monkeypatch.setattr("did.losses._BLOCK", block)
    method, running = build("lff"), {}
    for rows in ([0, 1, 2, 3, 4, 5], [3, 4, 5, 6, 7, 8], [0, 3, 9, 10]):
        given = batch(rows)
        b = cross_entropy(method.biased(given.destroyed), given.labels, reduction="none")
        d = cross_entropy(method.classifier(given.images), given.labels, reduction="none")
        for row, new in zip(rows, torch.stack([b, d], 1).detach().numpy(), strict=True):
            running[row] = 0.7 * running[row] + 0.3 * new if row in running else new
        scaled = [
            running[row] / np.max([running[r] for r in running if r % 3 == row % 3], axis=0) for row in rows
        ]
        weights = torch.tensor([pair[0] / pair.sum() for pair in scaled])
        loss = method.loss(given)
        torch.testing.assert_close(loss.weights, weights)
        torch.testing.assert_close(
            gradients(loss.total, method.classifier), gradients((weights * d).mean(), method.classifier)
        )
        torch.testing.assert_close(
            gradients(loss.total, method.biased),
            gradients(generalized_cross_entropy(method.biased(given.destroyed), given.labels), method.biased),
        )


def test_weights_stay_finite_when_both_networks_are_perfect():
    assert did.DifficultyWeights(LABELS)(torch.arange(12), torch.zeros(12), torch.zeros(12)).isfinite().all()


def test_adjusted_adds_detached_log_probabilities():
    method, given = build("adjusted"), batch()
    total, biased = method.loss(given).total, method.biased(given.destroyed)
    main = cross_entropy(method.classifier(given.images) + biased.log_softmax(1), given.labels)
    torch.testing.assert_close(gradients(total, method.classifier), gradients(main, method.classifier))
    torch.testing.assert_close(
        gradients(total, method.biased), gradients(cross_entropy(biased, LABELS), method.biased)
    )


@pytest.mark.parametrize("step, swaps", [(39, False), (40, True)])
def test_disent_trains_each_encoder_by_its_own_head(step, swaps):
    method, given = build("disent"), batch(step=step)
    torch.manual_seed(1)
    loss = method.loss(given)
    torch.manual_seed(1)
    intrinsic, bias = method.classifier.encoder(given.images), method.bias_encoder(given.destroyed)
    assert intrinsic.shape == bias.shape == (12, 16)
    main = biased = 0
    for donor in [torch.arange(12), torch.randperm(12)][: 1 + swaps]:
        features = torch.cat([intrinsic, bias[donor]], 1)
        main += (
            loss.weights * cross_entropy(method.classifier.head(features), LABELS, reduction="none")
        ).mean()
        biased += 10 * generalized_cross_entropy(method.bias_head(features), LABELS[donor])
    torch.testing.assert_close(gradients(loss.total, method.classifier), gradients(main, method.classifier))
    torch.testing.assert_close(
        gradients(loss.total, method.bias_encoder), gradients(biased, method.bias_encoder)
    )


@pytest.mark.parametrize("name", ["lff-be", "disent-be"])
def test_the_ensemble_warms_up_alone_on_intact_images(name):
    method, given = build(name), batch(step=-1)
    given.destroyed.fill_(torch.nan)
    method.loss(given).total.backward()
    moved = {
        name.split(".")[0]: value.grad for name, value in method.named_parameters() if value.grad is not None
    }
    assert list(moved) == ["members"] and moved["members"].isfinite().all()


def test_the_ensemble_keeps_what_three_members_are_sure_of(monkeypatch):
    method = build("lff-be")
    sure = torch.arange(5)[:, None] < torch.arange(12) % 6
    monkeypatch.setattr(method, "_member_losses", lambda _: -torch.where(sure, 0.991, 0.989).log())
    method.after_warmup([batch()])
    assert method.kept.nonzero().flatten().tolist() == [3, 4, 5, 9, 10, 11]
    logits, labels = torch.randn(3, 3), LABELS[:3]
    on_kept = cross_entropy(logits[1:], labels[1:])
    torch.testing.assert_close(method.biased_loss(logits, labels, torch.tensor([0, 3, 4])), on_kept)
    assert method.biased_loss(logits, labels, torch.tensor([0, 1, 2])) == 0


def test_an_ensemble_that_keeps_nothing_falls_back_and_says_so():
    method, given = build("lff-be"), (torch.randn(2, 3), LABELS[:2])
    method.after_warmup([batch()])
    assert method.biased_loss(*given, torch.tensor([0, 1])) == generalized_cross_entropy(*given)
    assert "no example" in method.notes()[0]
