"""Passes over a corpus: in memory, shard by shard, or on the workers of a Dask cluster."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from rba.core.errors import InputError
from rba.structures.base import Structure
from rba.structures.items import Items, as_items

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
Shard: TypeAlias = Structure | Items | Callable[[], Structure | Items]
CorpusShards: TypeAlias = Structure | Items | Sequence[Shard]


CONNECT_SECONDS = 10
AHEAD = 3
"""The jobs for each of the cluster's threads that may run before their results are asked for."""


class Shards:
    """The shards of a corpus. Each is a structure, or a function that loads one for the length of a pass."""

    def __init__(self, sources: CorpusShards, client: Client | None = None) -> None:
        self.sources: list[Shard] = [sources] if isinstance(sources, Structure | Items) else list(sources)
        self.client = client
        if not self.sources:
            raise InputError("there are no scores to calibrate: give a table, an array or a folder of shards")
        if len(self.sources) == 1 and client is None:
            self.sources = [_load(self.sources[0])]

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def whole(self) -> Items | None:
        """The corpus, if it is one structure in memory."""
        only = self.sources[0]
        return only if len(self) == 1 and isinstance(only, Items) else None

    def changed(self, change: Callable[[Items], Items]) -> Shards:
        """The same shards, each changed as it is loaded."""
        return Shards([partial(_run, source, change) for source in self.sources], self.client)

    def map(self, work: Callable[[Items], T]) -> list[T]:
        """`work` on each shard, in order. It is pure, so Dask can redo what a lost worker held."""
        return list(each_result(partial(_run, work=work), zip(self.sources), self.client))


@contextmanager
def opened(sources: CorpusShards, scheduler: str | None) -> Iterator[Shards]:
    with connected(scheduler) as client:
        yield Shards(sources, client)


def _load(source: Shard) -> Items:
    return as_items(source if isinstance(source, Structure | Items) else source())


def _run(source: Shard, work: Callable[[Items], T]) -> T:
    return work(_load(source))


@contextmanager
def connected(scheduler: str | None) -> Iterator[Client | None]:
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError('--scheduler needs Dask: in the checkout, run pip install ".[dask]"') from error
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError as error:
            raise InputError(f"the Dask scheduler at {scheduler} has no workers: start one") from error
        yield client


def each_result(
    work: Callable[..., T], jobs: Iterable[tuple[Any, ...]], client: Client | None
) -> Iterator[T]:
    """`work(*job)` for each job, in order. It is pure, so Dask can redo what a lost worker held."""
    if client is None:
        yield from (work(*job) for job in jobs)
        return
    # Sent once, since it may hold the whole answer.
    sent = client.submit(partial(_same, work), pure=False)
    running, most = deque[Any](), AHEAD * max(sum(client.nthreads().values()), 1)
    for job in jobs:
        running.append(client.submit(_done, sent, *job, pure=False))
        if len(running) > most:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _same(value: T) -> T:
    return value


def _done(work: Callable[..., T], *job: Any) -> T:
    return work(*job)
