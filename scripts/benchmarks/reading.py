"""Time the readers and the writer on simulated files.

python -m scripts.benchmarks.reading [--rows 1000000]
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rba.files import cells
from rba.files.writers import write_csv
from rba.inputs.corpus import Part
from rba.inputs.rows import read_predictions, read_reference
from rba.inputs.splits import read_corpus
from rba.rule.predictions_file import PredictionWriter

LABELS, GROUPS = [f"label_{i}" for i in range(20)], ["man", "woman"]


def simulate(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    label, group = rng.integers(len(LABELS), size=rows), rng.integers(len(GROUPS), size=rows)
    ids = cells.from_strings([f"item-{i}" for i in range(rows)])
    columns = {"id": ids, "label": cells.from_codes(LABELS, label), "group": cells.from_codes(GROUPS, group)}
    write_csv(folder / "rows.csv", columns)
    with (folder / "rows.jsonl").open("w") as file:
        for i in range(rows):
            file.write(
                f'{{"id": "item-{i}", "label": "{LABELS[label[i]]}", "group": "{GROUPS[group[i]]}"}}\n'
            )
    pq.write_table(pa.table(columns), folder / "rows.parquet")
    scores = rng.standard_normal((rows, len(LABELS), len(GROUPS)), dtype=np.float32)
    np.savez(folder / "scores.npz", labels=LABELS, groups=GROUPS, scores=scores)
    columns.update({name: scores[:, i, 0] for i, name in enumerate(LABELS)})
    write_csv(folder / "scores.csv", columns)
    pq.write_table(pa.table(columns), folder / "scores.parquet")


def report(name: str, path: Path, work: Callable[[Path], object]) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    work(path)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    click.echo(
        f"{name:<24}{path.name:<18}{path.stat().st_size / 1e6:>6.0f} MB{wall:>7.2f} s{cpu:>7.2f} s of CPU"
    )


@click.command(help=__doc__)
@click.option("--rows", default=1_000_000, show_default=True)
def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulate(folder, rows)
        reference = read_reference(folder / "rows.csv")
        for path in sorted(folder.glob("rows.*")):
            report("reference", path, read_reference)
            report("predictions", path, lambda path: list(read_predictions(path, reference)))
        for path in sorted(folder.glob("scores.*")):
            report("scores", path, lambda path: read_corpus(reference, path))
        report("numpy.load, to compare", folder / "scores.npz", lambda path: np.load(path)["scores"])
        part: Part = read_corpus(reference, folder / "scores.parquet").parts[0]()
        output = part.structure.decode()

        def write(path: Path) -> None:
            with PredictionWriter(path) as writer:
                writer.write(part, output)

        report("writing", folder / "predictions.csv", write)


if __name__ == "__main__":
    main()
