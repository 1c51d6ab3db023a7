"""Time the calibration of a million simulated continuous scores, with its audits and its rule.

python -m scripts.benchmarks.continuous
"""

import time

import numpy as np

import rba


def main() -> None:
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=1_000_000)
    scores = rng.normal(0.7 * group, 1)
    for require in ({"ks": 0.05}, {"mean": 0.05}):
        rba.calibrate(scores[:1000], group=group[:1000], continuous=True, require=require)
        started, cpu = time.perf_counter(), time.process_time()
        rba.calibrate(scores, group=group, continuous=True, require=require)
        print(f"{require}: {time.perf_counter() - started:.2f} s, {time.process_time() - cpu:.2f} s of CPU")


if __name__ == "__main__":
    main()
