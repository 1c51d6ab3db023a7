"""Shards, on one machine and on a Dask cluster on loopback."""

import os
import signal
import socket
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import rba
from rba.constraints.band import Shares
from rba.constraints.options import Constraints
from rba.core.errors import InputError
from rba.inputs.splits import read_corpus
from rba.solve.solver import solve
from scripts.tools.simulated import classifier_like, coco_like, write

LOADED_BY = set()


def shards_of(structure, count=5):
    return [partial(structure.take, items) for items in np.array_split(np.arange(len(structure)), count)]


def confirm(solution, loaders, whole, reference):
    outputs = [solution.output(load(), part) for part, load in enumerate(loaders)]
    counts = sum(output.decisions.counts().table for output in outputs)
    assert not Shares.over_groups(reference, Constraints(), whole.labels, whole.groups).outside(counts).any()
    lost = whole.decode().scores.sum() - sum(output.scores.sum() for output in outputs)
    assert solution.score_lost == pytest.approx(lost)
    assert lost == pytest.approx(solve(whole, reference, Constraints()).score_lost, rel=0.02)


@pytest.mark.parametrize("corpus", [classifier_like(6000, 10), coco_like(2000, 15)])
def test_shards_give_the_answer_of_the_whole(corpus):
    structure, reference = corpus
    loaders = shards_of(structure)
    confirm(solve(loaders, reference, Constraints()), loaders, structure, reference)


def test_shards_must_agree_on_their_labels():
    (one, reference), (other, _) = classifier_like(500, 4), classifier_like(500, 5)
    with pytest.raises(InputError, match="same labels"):
        solve([one, other], reference, Constraints())


@pytest.mark.slow
def test_a_worker_killed_in_the_middle_of_a_pass_changes_nothing(tmp_path):
    distributed = pytest.importorskip("distributed")
    structure, reference = classifier_like(6000, 10)
    loaders, fuse = shards_of(structure), tmp_path / "fuse"

    def fatal(load=loaders[2]):
        if fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return load()

    def light_the_fuse(step):
        if step.phase == "start":
            fuse.touch()

    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **local) as workers:
        options = {"scheduler": workers.scheduler_address, "progress": light_the_fuse}
        solution = solve([*loaders[:2], fatal, *loaders[3:]], reference, Constraints(), **options)
    assert not fuse.exists()
    confirm(solution, loaders, structure, reference)
    assert solution.score_lost == solve(loaders, reference, Constraints()).score_lost


@pytest.mark.slow
def test_workers_audit_and_write_what_one_process_does(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    for shard in range(3):
        write(tmp_path, f"dev/{shard}", *coco_like(300, 6, seed=shard))
    corpus = read_corpus(tmp_path / "train.csv", tmp_path / "dev")

    def saved(name, result):
        result.save(tmp_path / name)
        return [(tmp_path / name / file).read_bytes() for file in ("predictions.csv", "probabilities.csv")]

    here = rba.calibrate(corpus, mode="distribution", margin=0.02)
    expected = saved("here", here)
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=1, processes=False, silence_logs=50, **local) as workers:
        loaders = [partial(_noted, part) for part in corpus.parts]
        there = rba.calibrate(
            replace(corpus, parts=loaders),
            mode="distribution",
            margin=0.02,
            scheduler=workers.scheduler_address,
        )
        assert saved("there", there) == expected
    assert LOADED_BY and threading.get_ident() not in LOADED_BY
    assert (there.before.to_dict(), there.after.to_dict()) == (here.before.to_dict(), here.after.to_dict())
    monkeypatch.setattr("rba.solve.shards.CONNECT_SECONDS", 0.2)
    assert saved("once the cluster is gone", there) == expected


def _noted(load):
    LOADED_BY.add(threading.get_ident())
    return load()


@pytest.mark.slow
def test_a_scheduler_that_does_not_answer_is_refused(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("rba.solve.shards.CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match="cannot reach a Dask scheduler"):
            solve(*classifier_like(500, 4), Constraints(), scheduler=address)
