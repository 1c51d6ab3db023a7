"""The public parts, in a loop of one's own."""

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import did
from rba.core.errors import InputError

LOGITS, LABELS = torch.zeros(2, 3), torch.tensor([0, 1])


def test_a_plain_loop_takes_the_very_steps_of_did_train():
    torch.manual_seed(0)
    images, labels = torch.rand(16, 3, 4, 4), torch.arange(16) % 2
    made = []

    def linear(classes):
        torch.manual_seed(len(made) % 2)
        made.append(nn.Sequential(nn.Flatten(), nn.Linear(48, classes)))
        return made[-1]

    def destroy(batch):
        return did.center_occlusion(batch, 2)

    items = list(zip(images, labels, strict=True))
    run = did.train(items, model=linear, method="lff", destroy=destroy, steps=8, weights="last")
    model, biased, weigh = linear(2), linear(2), did.DifficultyWeights(labels)
    optimizer = torch.optim.Adam([*model.parameters(), *biased.parameters()])
    for _ in range(8):
        shortcut, losses = biased(destroy(images)), cross_entropy(model(images), labels, reduction="none")
        weights = weigh(torch.arange(16), cross_entropy(shortcut, labels, reduction="none"), losses)
        optimizer.zero_grad()
        ((weights * losses).mean() + did.generalized_cross_entropy(shortcut, labels)).backward()
        optimizer.step()
    torch.testing.assert_close(model(images), run.model(images), rtol=0, atol=1e-4)


def test_the_adjusted_loss_sends_no_gradient_to_the_biased_network():
    logits, biased = (torch.randn(2, 3, requires_grad=True) for _ in range(2))
    loss = did.adjusted_cross_entropy(logits, biased, LABELS)
    loss.backward()
    assert biased.grad is None and loss.item() == pytest.approx(cross_entropy(logits + biased, LABELS).item())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: did.generalized_cross_entropy(LOGITS, LABELS, q=0), "above 0"),
        (lambda: did.adjusted_cross_entropy(LOGITS, LOGITS[:1], LABELS), "same batch"),
        (lambda: did.DifficultyWeights([0, -1]), "0 or more"),
        (lambda: did.DifficultyWeights(LABELS)(LABELS, torch.ones(()), torch.ones(())), "reduction"),
        (lambda: did.pixel_shuffle(torch.ones(3, 8, 8)), "give a batch"),
        (lambda: did.patch_shuffle(torch.ones(1, 3, 8, 8), 9), "do not fit"),
    ],
)
def test_a_misused_part_says_so(call, message):
    with pytest.raises(InputError, match=message):
        call()
