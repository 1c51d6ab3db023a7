"""Time imSitu scoring at full size against its bare matrix product, and measure its memory.

The slots have the real sizes; the weights, features and nouns' groups are simulated. Scoring is timed from
the features to the finished corpus folder, with true labels. Before each batch runs the bare product of that
batch, into a buffer that is reused, so that both meet the same machine. Memory is that of a whole
`vsrl score` process, run afterwards.

    python -m scripts.benchmarks.vsrl_scoring slot_sizes.csv
"""

import argparse
import csv
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np


def simulate(slot_sizes: Path, folder: Path, items: int, width: int) -> None:
    import torch

    from vsrl.crf.model import MODEL_FILE, Model, save_model
    from vsrl.data.sources import Sources, read_split
    from vsrl.data.spaces import FrameSpace, annotations_in

    rng = np.random.default_rng(0)
    slots: dict[str, dict[str, list[str]]] = {}
    with slot_sizes.open() as file:
        for row in csv.DictReader(file):
            nouns = [f"n{noun:08}" for noun in rng.choice(11_000, int(row["nouns"]), replace=False)]
            slots.setdefault(row["verb"], {})[row["role"].lower()] = nouns
    groups = {f"n{noun:08}": ("man", "woman")[noun % 2] for noun in range(2_200)}
    space, images = FrameSpace(slots, ["man", "woman"], groups), {}
    for item in range(items):
        verb = space.labels[item % len(slots)]
        frames = [
            {role: slot[rng.integers(len(slot))] for role, slot in slots[verb].items()} for _ in range(3)
        ]
        images[f"{verb}_{item}.jpg"] = {"verb": verb, "frames": frames}
    (folder / "dev.json").write_text(json.dumps(images))
    np.savez(
        folder / "features.npz", ids=list(images), features=rng.standard_normal((items, width), np.float32)
    )
    sources = Sources("imsitu", {"dev": folder / "dev.json"}, features=(folder / "features.npz",))
    model = Model(
        space,
        width,
        None,
        sources,
        annotations_in(read_split(folder / "dev.json", sources, space), space).counts(),
    )
    torch.nn.init.normal_(model.head.weight, std=width**-0.5)
    save_model(model, folder / MODEL_FILE, {})
    print(f"{items:,} items, width {width:,}, {model.crf.size:,} potentials an item")


def compare(folder: Path, device_name: str, log_marginals: bool) -> None:
    import torch

    from rba.nn.device import open_device
    from vsrl.crf.model import load_model
    from vsrl.data.sources import read_split
    from vsrl.data.tables import FeatureFiles
    from vsrl.scoring.corpus import plan_shards, reference_rows, write_corpus
    from vsrl.scoring.encoding import Encoder
    from vsrl.scoring.scores import Scored, batch_rows, score

    def clocks() -> np.ndarray:
        if device.pin_memory:
            torch.cuda.synchronize()
        return np.array([time.perf_counter(), time.process_time()])

    def multiply(module: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        start = clocks()
        torch.mm(inputs[0], model.head.weight.T, out=buffer[: len(inputs[0])])
        bare[:] += clocks() - start

    def shard(rows: range) -> Scored:
        return score(model, encoder.encode(split.take(rows)), device, log_marginals=log_marginals)

    device = open_device(device_name)
    model, bare = load_model(folder).to(device.target), np.zeros(2)
    split = read_split(folder / "dev.json", model.sources, model.space)
    encoder = Encoder(FeatureFiles(model.sources.features), model.sources, device)
    buffer = torch.ones(batch_rows(model.crf), model.crf.size, device=device.target)
    model.head.register_forward_pre_hook(multiply)
    start = clocks()
    plan = plan_shards(len(split), model.space, width=model.width)
    write_corpus(folder / "timed", "dev", reference_rows(model)[0], plan, shard, device, overwrite=False)
    scoring = clocks() - start - bare
    print(f"{device.target}, {torch.get_num_threads()} threads")
    for clock, ours, product in zip(("wall", "CPU"), scoring, bare, strict=True):
        print(f"{clock}: scoring {ours:.1f} s, bare product {product:.1f} s, ratio {ours / product:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slot_sizes", type=Path, help="a table verb,role,nouns")
    parser.add_argument("--items", type=int, default=25_200)
    parser.add_argument("--width", type=int, default=1_024)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--log-marginals", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a child, since a process's peak memory starts from that of its parent.
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            child.submit(simulate, given.slot_sizes, folder, given.items, given.width).result()
            child.submit(compare, folder, given.device, given.log_marginals).result()
        words = [
            sys.executable,
            "-m",
            "vsrl",
            "score",
            name,
            "--device",
            given.device,
            "--out",
            f"{name}/corpus",
        ]
        start = time.perf_counter()
        process = os.posix_spawn(words[0], words + ["--log-marginals"] * given.log_marginals, os.environ)
        _, status, usage = os.wait4(process, 0)
        seconds, peak = (
            time.perf_counter() - start,
            usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        )
        if status:
            sys.exit("vsrl score failed")
        cpu = usage.ru_utime + usage.ru_stime
        print(f"whole command: {seconds:.1f} s, {cpu:.1f} s of CPU, peak memory {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
