"""What a training step costs, against the bare forward, backward and optimiser calls of its networks.

    python -m scripts.benchmarks.did_step --mnist DIR --cifar DIR

The two alternate in one process, and the ratio is the median over the rounds. A step includes drawing,
augmenting and destroying its batch, the method's weights and the weight average. The bare step has its batch
ready. Exit status 1 means a ratio above 1.3.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import click
import torch
from torch.nn.functional import cross_entropy

import did
from did.data.images import image_shape
from did.methods.disent import DisEnt
from did.networks import Networks
from did.settings import choose_settings
from did.training.loop import Examples, Trainer
from rba.nn.cli import device_option, precision_option
from rba.nn.device import open_device

LIMIT = 1.3
STEPS = 10
CASES = ("erm", "lff", "lff + DiD", "adjusted + DiD", "disent + DiD", "lff-be + DiD")


def bare_steps(trainer: Trainer) -> Callable[[], object]:
    batch, method = next(trainer.one_pass()), trainer.method

    def logits() -> list[torch.Tensor]:
        if isinstance(method, DisEnt):
            features = torch.cat(
                [method.classifier.encoder(batch.images), method.bias_encoder(batch.destroyed)], 1
            )
            # Each head runs twice: on the images' own features, and on the swapped ones.
            return [head(features) for head in (method.classifier.head, method.bias_head) * 2]
        biased = method.biased_logits(batch)
        return [method.classifier(batch.images), *([] if biased is None else [biased])]

    def steps() -> float:
        for _ in range(STEPS):
            with trainer.device.autocast():
                loss = torch.stack([cross_entropy(each, batch.labels) for each in logits()]).sum()
            loss.backward()
            trainer.optimizer.step()
            trainer.optimizer.zero_grad()
        return loss.item()

    return steps


def measure(trainer: Trainer, rounds: int) -> tuple[float, float, float]:
    """Milliseconds for a step and for a bare one, and their ratio."""
    # On one thread, processor time is wall time less the waits for a busy machine.
    on_one_thread = trainer.device.target.type == "cpu" and torch.get_num_threads() == 1
    clock = time.process_time if on_one_thread else time.perf_counter
    bare, times = bare_steps(trainer), []
    for _ in range(rounds + 1):
        start = clock()
        trainer.advance(STEPS)
        middle = clock()
        bare()
        times.append((middle - start, clock() - middle))
    whole, plain = (statistics.median(column) * 1000 / STEPS for column in zip(*times[1:], strict=True))
    return whole, plain, statistics.median(a / b for a, b in times[1:])


@click.command(help=__doc__)
@click.option("--mnist", type=click.Path(exists=True, path_type=Path), help="MNIST's folder.")
@click.option("--cifar", type=click.Path(exists=True, path_type=Path), help="CIFAR-10's folder.")
@device_option
@precision_option()
def main(mnist: Path | None, cifar: Path | None, device: str, precision: str) -> None:
    if not (mnist or cifar):
        raise click.UsageError("pass --mnist, --cifar or both")
    machine = open_device(device, precision)
    ratios = []
    for dataset, folder, rounds in (("colored-mnist", mnist, 15), ("corrupted-cifar10", cifar, 3)):
        if folder is None:
            continue
        data = did.read_data(folder, dataset=dataset)
        train = data.split("train")
        shape = image_shape(train.images)
        for case in CASES:
            method, _, destroys = case.partition(" + ")
            given = {"method": method, "destroy": data.defaults["destroy"] if destroys else "none"}
            settings = choose_settings(given, data.defaults, shape)
            networks = Networks(settings.model, shape, len(data.classes))
            trainer = Trainer(Examples.of(train), networks, settings, machine)
            trainer.step = settings.steps // 2  # Past the warm-up, and with DisEnt's swap.
            whole, plain, ratio = measure(trainer, rounds)
            ratios.append(ratio)
            print(f"{dataset:18} {case:15} {whole:7.2f} ms, bare {plain:7.2f} ms: {ratio:.2f}", flush=True)
    sys.exit(max(ratios) > LIMIT)


if __name__ == "__main__":
    main()
