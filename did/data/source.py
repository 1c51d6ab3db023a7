"""Which data a run reads, as plain values that a checkpoint can store."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, get_type_hints

from did.data import encoded
from did.data.benchmarks import BENCHMARKS
from did.data.distributions import DISTRIBUTIONS, Distribution
from did.data.files import ReadRows, decode, read_manifest
from did.data.manifest import Manifest, list_folder, list_image
from did.data.own_features import has_views, read_feature_file
from did.data.published import list_published, published_table
from did.data.splits import Data
from did.data.tables import Columns, list_table, text_columns
from rba.core.errors import InputError
from rba.nn.backbones import IMAGE_SIZES
from rba.nn.device import open_device
from rba.nn.encoders import TextEncoder
from rba.nn.extraction import Extractor, default_cache
from rba.nn.images import SUFFIXES

OWN = "images"
"""The `dataset` of all that is no benchmark: the user's images, texts or features."""
DATASETS = (*BENCHMARKS, OWN)
COLUMN_OPTIONS = ("path", "text", "text_pair", "label", "attribute", "split_column", "tag")
TABLE_OPTIONS = ("images", *COLUMN_OPTIONS)
BENCHMARK_OPTIONS = ("distribution", "biased_features", "correlation")
_IMAGE_OPTIONS = ("images", "image_size", "skip_bad_images")
_OWN_DEFAULTS = {"augment": "crop", "destroy": "patch-shuffle"}


@dataclass(frozen=True, kw_only=True)
class DataSource:
    """The options of `read_data`, complete. Build it with `choose_source`."""

    dataset: str
    data: str | None = None
    dev_share: float | None = 0.1
    seed: int = 0
    distribution: str | None = None
    biased_features: int | None = None
    correlation: float | None = None
    image_size: int | None = None
    images: str | None = None
    path: str | None = None
    label: str | None = None
    attribute: str | None = None
    split_column: str | None = None
    tag: str | None = None
    skip_bad_images: bool = False
    encoder: str | None = None
    features: str | None = None
    text: str | None = None
    text_pair: str | None = None

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(DataSource).items():
            value = getattr(self, name)
            if not isinstance(value, kind) and not (type(value) is int and isinstance(0.0, kind)):
                raise InputError(f"{name} is {value!r}: give {getattr(kind, '__name__', kind)}")
        if not 0 <= (self.dev_share or 0) < 1 or self.seed < 0:
            raise InputError("the dev share must be from 0 to below 1, and the seed 0 or more: correct them")

    @property
    def frozen(self) -> bool:
        return bool(self.encoder or self.features)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of an image. The width of frozen features is known only once they are read."""
        if self.frozen:
            return ()
        return (3, self.image_size, self.image_size) if self.image_size else BENCHMARKS[self.dataset].shape

    @property
    def defaults(self) -> Mapping[str, Any]:
        """The training settings that suit this data. `features_of` selects those for frozen features."""
        if self.features:
            return {"features_of": "views" if has_views(Path(self.features)) else "unknown"}
        if self.encoder:
            return {"features_of": self._reads}
        return _OWN_DEFAULTS if self.dataset == OWN else BENCHMARKS[self.dataset].defaults

    def read(
        self,
        *,
        first_of: Sequence[str] = (),
        labelled: bool = True,
        extractor: Extractor | None = None,
        manifest: Manifest | None = None,
    ) -> Data:
        """`first_of` spares the reading of other splits. Unless `labelled`, labels may be missing.

        A `manifest` lists other items to read in the same way.
        """
        path = Path(self.data) if self.data else None
        if path and not manifest and not path.exists():
            raise InputError(f"{path} does not exist: name the data with --data")
        if self.dataset != OWN:
            assert self.biased_features is not None and self.correlation is not None
            distribution = Distribution(self.biased_features, self.correlation)
            data = BENCHMARKS[self.dataset].read(path, distribution, self.dev_share or 0, self.seed)
            return replace(data, defaults=self.defaults, source=asdict(self))
        columns = Columns(labelled=labelled, **{name: getattr(self, name) for name in COLUMN_OPTIONS})
        read: ReadRows
        if self.features:
            file = read_feature_file(Path(self.features), columns)
            listed = path and (path.is_dir() or published_table(path))
            manifest, read = self._list(columns) if listed else file.manifest(path, columns), file.read
        else:
            manifest, read = manifest or self._list(columns), self._reader(extractor or Extractor())
        data = read_manifest(manifest, read, dev_share=self.dev_share, seed=self.seed, first_of=first_of)
        return replace(data, defaults=self.defaults, source=asdict(self))

    @property
    def _reads(self) -> str:
        return "pairs" if self.text_pair else "text" if self.text else "images"

    def _list(self, columns: Columns) -> Manifest:
        assert self.data
        path, images = Path(self.data), Path(self.images) if self.images else None
        if table := published_table(path):
            return list_published(table, columns, images)
        if path.is_dir():
            return list_folder(path)
        return list_image(path) if path.suffix.lower() in SUFFIXES else list_table(path, columns, images)

    def _reader(self, extractor: Extractor) -> ReadRows:
        skip_bad = self.skip_bad_images
        if not self.encoder:
            assert self.image_size
            return partial(decode, size=self.image_size, skip_bad=skip_bad, workers=extractor.workers)
        encoder = encoded.open_encoder(self.encoder, self._reads, self.image_size)
        if isinstance(encoder, TextEncoder):
            return partial(encoded.encode_texts, encoder=encoder, extractor=extractor)
        return partial(encoded.encode_images, encoder=encoder, extractor=extractor, skip_bad=skip_bad)


def choose_source(**options: Any) -> DataSource:
    """Fill in the defaults (None is not given), and refuse options that do not belong together."""
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    paths = ["data", "images", "features"]
    if "encoder" in given and (isinstance(given["encoder"], PathLike) or Path(given["encoder"]).is_dir()):
        paths.append("encoder")
    given |= {name: str(Path(given[name]).absolute()) for name in paths if name in given}
    dataset = given.setdefault("dataset", OWN if given.keys() & {"data", "features"} else "colored-digits")
    if dataset not in DATASETS:
        raise InputError(f"unknown dataset {dataset!r}: choose from {', '.join(DATASETS)}")
    if dataset == OWN:
        return _own_source(given)
    _refuse(given, (*TABLE_OPTIONS, *_IMAGE_OPTIONS), "is for your own images: drop it")
    _refuse(given, ("encoder", "features"), "is for your own data: name it with --data, and no --dataset")
    if dataset == "colored-digits":
        _refuse(given, ["data"], "is not needed: colored-digits comes with scikit-learn")
    if (named := DISTRIBUTIONS.get(given.setdefault("distribution", "hmlp"))) is None:
        raise InputError(f"unknown distribution {given['distribution']!r}: choose {', '.join(DISTRIBUTIONS)}")
    chosen = Distribution(
        given.setdefault("biased_features", named.features),
        given.setdefault("correlation", named.correlation),
    )
    given["distribution"] = next((name for name, known in DISTRIBUTIONS.items() if known == chosen), None)
    return DataSource(**given)


def _own_source(given: dict[str, Any]) -> DataSource:
    _refuse(given, BENCHMARK_OPTIONS, "is for the benchmarks: drop it, or name one with --dataset")
    if not given.keys() & {"data", "features"}:
        raise InputError("your own images need --data: name a folder with a folder a class, or a table")
    data = Path(given["data"]) if "data" in given else None
    published = data and published_table(data)
    if data and data.is_dir() and not published:
        _refuse(given, TABLE_OPTIONS, "is for a table, and --data is a folder: drop it")
    if "features" in given:
        _refuse(
            given, ("encoder", "text", "text_pair", *_IMAGE_OPTIONS), "is not used with --features: drop it"
        )
        return DataSource(**given)
    table = data and data.is_file() and data.suffix.lower() not in SUFFIXES and not published
    if data and table and not given.keys() & {"path", "text", *_IMAGE_OPTIONS}:
        given = dict(zip(("text", "text_pair"), text_columns(data), strict=False)) | given
    if "text" in given:
        _refuse(given, ("path", *_IMAGE_OPTIONS), "is for images, and this table holds text: drop it")
        return DataSource(**{"encoder": encoded.USUAL_TEXT_ENCODER, **given})
    _refuse(given, ["text_pair"], "is the second of two texts: name the first with --text")
    if "encoder" not in given:
        given.setdefault("image_size", 64)
    if given.get("image_size", IMAGE_SIZES[0]) not in IMAGE_SIZES:
        raise InputError(f"image size {given['image_size']}: give {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]}")
    return DataSource(**given)


def read_data(
    data: str | PathLike[str] | None = None,
    *,
    dataset: str | None = None,
    dev_share: float = 0.1,
    seed: int = 0,
    distribution: str | None = None,
    biased_features: int | None = None,
    correlation: float | None = None,
    image_size: int | None = None,
    images: str | PathLike[str] | None = None,
    path: str | None = None,
    label: str | None = None,
    attribute: str | None = None,
    split_column: str | None = None,
    tag: str | None = None,
    skip_bad_images: bool = False,
    encoder: str | PathLike[str] | None = None,
    features: str | PathLike[str] | None = None,
    text: str | None = None,
    text_pair: str | None = None,
    cache: str | PathLike[str] | bool = True,
    device: str = "auto",
) -> Data:
    """A benchmark, or your own images, texts or features. The arguments are the options of `did train`.

    `device` runs the encoder. `cache` is a folder for its features, True for the usual one, or False.
    """
    source = choose_source(
        **{name: value for name, value in locals().items() if name not in ("cache", "device")}
    )
    if not source.encoder:
        return source.read()
    folder = default_cache() if cache is True else Path(cache) if cache else None
    return source.read(extractor=Extractor(open_device(device, "float32"), folder))


def _refuse(given: dict[str, Any], names: Collection[str], cause: str) -> None:
    for name in names:
        if name in given:
            raise InputError(f"--{name.replace('_', '-')} {cause}")
