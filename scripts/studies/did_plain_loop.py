"""LfF without and with DiD on Colored MNIST, in a plain loop with the public parts.

    python -m scripts.studies.did_plain_loop [--mnist DIR]

The data, network and length are those of `did train --dataset colored-mnist`, and the weights the last.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import click
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import did
from did.data.images import TensorImages

STEPS, BATCH = 3000, 256


def mlp() -> nn.Module:
    hidden = [
        layer for sizes in pairwise((3 * 28 * 28, 100, 100, 100)) for layer in (nn.Linear(*sizes), nn.ReLU())
    ]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(100, 10))


def tensors(data: did.Data, name: str) -> tuple[Tensor, Tensor]:
    split = data.split(name)
    assert isinstance(split.images, TensorImages)
    return split.images.pixels, torch.from_numpy(split.labels)


def lff(images: Tensor, labels: Tensor, destroy: Callable[[Tensor], Tensor]) -> nn.Module:
    model, biased, weigh = mlp(), mlp(), did.DifficultyWeights(labels)
    optimizer = torch.optim.Adam([*model.parameters(), *biased.parameters()], fused=True)
    epochs = (torch.randperm(len(labels)).split(BATCH)[:-1] for _ in range(STEPS))
    for _, rows in zip(range(STEPS), (rows for epoch in epochs for rows in epoch), strict=False):
        x, y = images[rows] / 255, labels[rows]
        shortcut, losses = biased(destroy(x)), cross_entropy(model(x), y, reduction="none")
        weights = weigh(rows, cross_entropy(shortcut, y, reduction="none"), losses)
        optimizer.zero_grad()
        ((weights * losses).mean() + did.generalized_cross_entropy(shortcut, y)).backward()
        optimizer.step()
    return model


@click.command(help=__doc__)
@click.option("--mnist", type=click.Path(exists=True, path_type=Path), help="MNIST's folder.")
def main(mnist: Path | None) -> None:
    found: dict[str, list[float]] = {"lff": [], "lff + DiD": []}
    for seed in (0, 1, 2):
        data = did.read_data(mnist, dataset="colored-mnist", distribution="hmlp", seed=seed)
        images, labels = tensors(data, "test")
        for name, destroy in zip(found, (lambda batch: batch, did.pixel_shuffle), strict=True):
            torch.manual_seed(seed)
            model = lff(*tensors(data, "train"), destroy)
            found[name].append(float((model(images / 255).argmax(1) == labels).float().mean()))
            print(f"seed {seed}, {name}: {found[name][-1]:.1%}", flush=True)
    for name, accuracies in found.items():
        print(f"{name}: {statistics.mean(accuracies):.1%} ± {statistics.stdev(accuracies):.1%}")


if __name__ == "__main__":
    main()
