"""Which data a run reads, as plain values that a checkpoint can store."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, get_type_hints

from did.data import encoded
from did.data.benchmarks import BENCHMARKS, DISTRIBUTIONS, USUAL_DISTRIBUTION, Distribution
from did.data.manifest import Manifest, ReadRows, decode, list_folder, list_image, read_manifest
from did.data.own_features import has_views, read_feature_file
from did.data.splits import Data
from did.data.tables import (
    Columns,
    hub_shards,
    list_published,
    list_table,
    published_table,
    text_columns,
    with_attributes,
)
from rba.core.errors import InputError
from rba.nn.backbones import IMAGE_SIZES
from rba.nn.device import open_device
from rba.nn.encoders import TextEncoder
from rba.nn.extraction import Extractor, cache_folder
from rba.nn.images import SUFFIXES

OWN = "images"
"""The `dataset` of all that is no benchmark: the user's images, texts or features."""
DATASETS = (*BENCHMARKS, OWN)
COLUMN_OPTIONS = ("path", "text", "text_pair", "label", "attribute", "split_column", "tag")
TABLE_OPTIONS = ("images", *COLUMN_OPTIONS)
BENCHMARK_OPTIONS = ("distribution", "biased_features", "correlation")
_IMAGE_OPTIONS = ("images", "image_size", "skip_bad_images")
DEV_SHARE = 0.1
PATH_OPTIONS = ("data", "images", "features", "attribute_file")
PIXELS = 64
"""The side of photos for a network that is trained from scratch."""
_OWN_DEFAULTS = {"augment": "crop", "destroy": "patch-shuffle"}


@dataclass(frozen=True, kw_only=True)
class DataSource:
    """The options of `read_data`, complete. Build it with `choose_source`."""

    dataset: str
    data: str | None = None
    dev_share: float | None = DEV_SHARE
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
    attribute_file: str | None = None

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
        like: Mapping[str, Any] | None = None,
        known: Collection[str] = (),
    ) -> Data:
        """`first_of` spares the reading of other splits. Unless `labelled`, labels may be missing.

        A `manifest` lists other items to read in the same way. For a trained model, `like` describes its
        encoder, and `known` has its classes and attribute values.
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
        columns = replace(columns, attribute=None) if self.attribute_file else columns
        read: ReadRows
        if self.features:
            file = read_feature_file(Path(self.features), columns)
            listed = path and (path.is_dir() or published_table(path))
            manifest, read = self._list(columns) if listed else file.manifest(path, columns), file.read
        else:
            manifest, read = manifest or self._list(columns), self._reader(extractor or Extractor(), like)
        if self.attribute_file:
            manifest = with_attributes(manifest, Path(self.attribute_file), self.attribute)
        dealing: dict[str, Any] = {"dev_share": self.dev_share, "seed": self.seed, "first_of": first_of}
        data = read_manifest(manifest, read, **dealing, labelled=labelled, known=known)
        return replace(data, defaults=self.defaults, source=asdict(self))

    @property
    def _reads(self) -> str:
        return "pairs" if self.text_pair else "text" if self.text else "images"

    def _list(self, columns: Columns) -> Manifest:
        assert self.data
        path, images = Path(self.data), Path(self.images) if self.images else None
        if table := published_table(path):
            return list_published(table, columns, images)
        if not is_table(path) and path.is_dir():
            return list_folder(path)
        return list_image(path) if path.suffix.lower() in SUFFIXES else list_table(path, columns, images)

    def _reader(self, extractor: Extractor, like: Mapping[str, Any] | None) -> ReadRows:
        skip_bad = self.skip_bad_images
        if not self.encoder:
            assert self.image_size
            return partial(decode, size=self.image_size, skip_bad=skip_bad, workers=extractor.workers)
        encoder = encoded.open_encoder(self.encoder, self._reads, self.image_size, like)
        if isinstance(encoder, TextEncoder):
            return partial(encoded.encode_texts, encoder=encoder, extractor=extractor)
        return partial(encoded.encode_images, encoder=encoder, extractor=extractor, skip_bad=skip_bad)


def is_table(data: Path) -> bool:
    """Whether it is neither a folder of images nor one image."""
    if data.is_dir():
        return bool(published_table(data) or hub_shards(data))
    return data.suffix.lower() not in SUFFIXES


def stated(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given: None and False are not."""
    return {name: value for name, value in options.items() if value is not None and value is not False}


def choose_source(*, for_photos: Mapping[str, Any] | None = None, **options: Any) -> DataSource:
    """Fill in the defaults, and refuse options that do not belong together.

    `for_photos` has further defaults, which hold only for the user's own photos without an encoder.
    """
    given, paths = stated(options), list(PATH_OPTIONS)
    if "encoder" in given and (isinstance(given["encoder"], PathLike) or Path(given["encoder"]).is_dir()):
        paths.append("encoder")
    given |= {name: str(Path(given[name]).absolute()) for name in paths if name in given}
    dataset = given.setdefault("dataset", OWN if given.keys() & {"data", "features"} else "colored-digits")
    if dataset not in DATASETS:
        raise InputError(f"unknown dataset {dataset!r}: choose from {', '.join(DATASETS)}")
    if dataset == OWN:
        return _own_source(given, for_photos or {})
    _refuse(given, (*TABLE_OPTIONS, *_IMAGE_OPTIONS, "attribute_file"), "is for your own images: drop it")
    _refuse(given, ("encoder", "features"), "is for your own data: name it with --data, and no --dataset")
    if dataset == "colored-digits":
        _refuse(given, ["data"], "is not needed: colored-digits comes with scikit-learn")
    if (named := DISTRIBUTIONS.get(given.setdefault("distribution", USUAL_DISTRIBUTION))) is None:
        raise InputError(f"unknown distribution {given['distribution']!r}: choose {', '.join(DISTRIBUTIONS)}")
    chosen = Distribution(
        given.setdefault("biased_features", named.features),
        given.setdefault("correlation", named.correlation),
    )
    given["distribution"] = next((name for name, known in DISTRIBUTIONS.items() if known == chosen), None)
    return DataSource(**given)


def _own_source(given: dict[str, Any], for_photos: Mapping[str, Any]) -> DataSource:
    _refuse(given, BENCHMARK_OPTIONS, "is for the benchmarks: drop it, or name one with --dataset")
    if not given.keys() & {"data", "features"}:
        raise InputError("your own images need --data: name a folder with a folder a class, or a table")
    data = Path(given["data"]) if "data" in given else None
    if data and data.is_dir() and not is_table(data):
        if "attribute" in given and "attribute_file" not in given:
            raise InputError("--attribute names a column, and --data is a folder: add --attribute-file")
        _refuse(given, set(TABLE_OPTIONS) - {"attribute"}, "is for a table, and --data is a folder: drop it")
    if "features" in given:
        _refuse(
            given, ("encoder", "text", "text_pair", *_IMAGE_OPTIONS), "is not used with --features: drop it"
        )
        return DataSource(**given)
    table = data and data.exists() and is_table(data) and not published_table(data)
    if data and table and not given.keys() & {"path", "text", *_IMAGE_OPTIONS}:
        given = dict(zip(("text", "text_pair"), text_columns(data), strict=False)) | given
    if "text" in given:
        _refuse(given, ("path", *_IMAGE_OPTIONS), "is for images, and this table holds text: drop it")
        return DataSource(**{"encoder": encoded.USUAL_TEXT_ENCODER, **given})
    _refuse(given, ["text_pair"], "is the second of two texts: name the first with --text")
    if "encoder" not in given:
        given = {**(for_photos or {"image_size": PIXELS}), **given}
    if given.get("image_size", IMAGE_SIZES[0]) not in IMAGE_SIZES:
        raise InputError(f"image size {given['image_size']}: give {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]}")
    return DataSource(**given)


def read_data(
    data: str | PathLike[str] | None = None,
    *,
    dataset: str | None = None,
    dev_share: float = DEV_SHARE,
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
    attribute_file: str | PathLike[str] | None = None,
    cache: str | PathLike[str] | bool = True,
    device: str = "auto",
) -> Data:
    """Read a benchmark, or your own images, texts or features.

    Args:
        data: A folder with a folder of images for each class; a table with a row for each item; a Hugging
            Face data set's Parquet files; or BAR, Waterbirds or CelebA as published. With `dataset`, the
            folder that holds it. Without either, the small benchmark `colored-digits` is read.
        dataset: `colored-digits`, `colored-mnist` or `corrupted-cifar10`.
        dev_share: The share of each class to hold out as dev, if the data has no dev split.
        seed: Decides that split, and a benchmark's attribute values.
        distribution: A benchmark's bias: `lmlp`, `hmlp`, `hmhp` or `unbiased`.
        biased_features: How many of a benchmark's ten attribute values are biased.
        correlation: The share of a biased value's images that have its class.
        image_size: The side that images are resized to. Without it and without `encoder`, `train` chooses
            between a pretrained encoder and 64 pixels, by its `model`.
        images: The folder where a table's paths start, if not the table's own.
        path: The table's column of images or of their paths.
        label: Its column of classes, or of label sets.
        attribute: Its column of the spurious attribute.
        split_column: Its column of `train`, `dev` and `test`.
        tag: For label sets, the one label to learn against the rest.
        skip_bad_images: Leave out images that cannot be read, and list them in the notes.
        encoder: A frozen encoder: a Hugging Face name, a timm name or a folder.
        features: Your own features, as an `.npz` or a table.
        text: The table's column of texts.
        text_pair: Its column of second texts.
        attribute_file: A table of `path` and `attribute` for some of the items, such as those of test.
        cache: A folder for the encoder's features, True for the usual one, or False for none.
        device: Where the encoder runs.

    Returns:
        Data for `train`, `evaluate` and `predict`.

    Examples:
        >>> list(read_data(distribution="hmhp").splits)
        ['train', 'dev', 'test']
    """
    source = choose_source(
        **{name: value for name, value in locals().items() if name not in ("cache", "device")}
    )
    if source.encoder:
        return source.read(extractor=Extractor(open_device(device, "float32"), cache_folder(cache)))
    return replace(source.read(), undecided=source.image_size is not None and image_size is None)


def _refuse(given: dict[str, Any], names: Collection[str], cause: str) -> None:
    for name in names:
        if name in given:
            raise InputError(f"--{name.replace('_', '-')} {cause}")
