"""The time and memory of a first `did train` on some photos, which encodes them, and of a second.

    python -m scripts.benchmarks.did_first_run BAR_FOLDER

Download the encoder first. Exit status 1 means that the first run took over 120 s or 2 GB, or the second
over 15 s.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

DID = [sys.executable, "-c", "from did.cli import main; main()"]


@click.command(help=__doc__)
@click.argument("photos", type=click.Path(exists=True))
def main(photos: str) -> None:
    within = True
    with tempfile.TemporaryDirectory() as folder:
        for name, limit in (("first", 120), ("second", 15)):
            places = ["--cache", str(Path(folder, "cache")), "--out", str(Path(folder, name))]
            started = time.monotonic()
            run = subprocess.Popen([*DID, "train", "--data", photos, *places], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(run.pid, 0)
            if status:
                raise click.ClickException(f"the {name} run failed")
            seconds, memory = (
                time.monotonic() - started,
                usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
            )
            print(
                f"{name}: {seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} CPU s, {memory / 1e9:.2f} GB"
            )
            within &= seconds < limit and memory < 2e9
    sys.exit(not within)


if __name__ == "__main__":
    main()
