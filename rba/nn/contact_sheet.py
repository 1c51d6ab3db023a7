"""A contact sheet: one picture of many photos, each with its name and the model's answer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image, ImageDraw, ImageFont, ImageOps

from rba.core.errors import InputError
from rba.files.output import staged_file
from rba.nn.images import ImageFile, list_images, read_image

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
MOST_PHOTOS = 200
MOST_LINES = 8
_MAKER = "rba-fairness contact sheet"
_SIDE, _GAP, _LINE, _TEXT = 224, 14, 18, 13
_INK, _FAINT, _MAT = "#1a1a1a", "#6b6b6b", "#f0f0f0"


@dataclass(frozen=True)
class Tile:
    """`lines` stand under the photo, the first in bold, and `name` under them."""

    photo: ImageFile
    name: str
    lines: Sequence[tuple[str, float | None]]
    """Each is a text and its probability, if it has one."""


def write_contact_sheet(path: Path, tiles: Sequence[Tile], *, overwrite: bool) -> None:
    """The first `MOST_PHOTOS` of one or more tiles. The sheet itself says if there were more."""
    with staged_file(path, overwrite=overwrite) as stage:
        exif = Image.Exif()
        exif[ExifTags.Base.Software] = _MAKER
        draw_contact_sheet(tiles).save(stage, picture_format(path), quality=90, exif=exif)


def is_contact_sheet(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _MAKER.encode() in file.read(512)
    except OSError:
        return False


def list_photos(folder: Path) -> list[Path]:
    """The images under a folder, less the contact sheets that were written among them."""
    return [path for path in list_images(folder) if not is_contact_sheet(path)]


def draw_contact_sheet(tiles: Sequence[Tile]) -> Image.Image:
    shown = tiles[:MOST_PHOTOS]
    columns = min(len(shown), max(4, math.ceil(math.sqrt(len(shown)))), 10)
    rows = [shown[start : start + columns] for start in range(0, len(shown), columns)]
    heights = [_SIDE + _LINE * (1 + max(len(_lines(tile)) for tile in row)) + 2 * _GAP for row in rows]
    footer = f"The first {len(shown):,} of {len(tiles):,} photos" * (len(tiles) > len(shown))
    size = _GAP + columns * (_SIDE + _GAP), _GAP + sum(heights) + (_LINE + _GAP) * bool(footer)
    sheet = Image.new("RGB", size, "white")
    pen, plain, bold = ImageDraw.Draw(sheet), _font("DejaVuSans"), _font("DejaVuSans-Bold")
    top = _GAP
    for row, height in zip(rows, heights, strict=True):
        for column, tile in enumerate(row):
            left, y = _GAP + column * (_SIDE + _GAP), top + _SIDE + _GAP // 3
            sheet.paste(ImageOps.pad(read_image(tile.photo), (_SIDE, _SIDE), color=_MAT), (left, top))
            for number, (text, probability) in enumerate(_lines(tile)):
                font = plain if number else bold
                figure = "" if probability is None else f"  {probability:.0%}"
                pen.text((left, y), _fitted(text, font, _SIDE - font.getlength(figure)), _INK, font)
                pen.text((left + _SIDE, y), figure, _INK, font, anchor="ra")
                y += _LINE
            pen.text((left, y), _fitted(tile.name, plain, _SIDE, keep_end=True), _FAINT, plain)
        top += height
    pen.text((_GAP, top), footer, _FAINT, plain)
    return sheet


def picture_format(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path}: a contact sheet is a picture: end its name in .png or .jpg")
    return FORMATS[path.suffix.lower()]


def _lines(tile: Tile) -> Sequence[tuple[str, float | None]]:
    if len(tile.lines) <= MOST_LINES:
        return tile.lines
    return [*tile.lines[: MOST_LINES - 1], (f"and {len(tile.lines) - MOST_LINES + 1:,} more", None)]


def _font(name: str) -> ImageFont.FreeTypeFont:
    """From matplotlib, as Pillow's own font has few letters beyond ASCII."""
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), _TEXT)


def _fitted(text: str, font: ImageFont.FreeTypeFont, width: float, *, keep_end: bool = False) -> str:
    """The text on one line, with an ellipsis for what does not fit."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    shown, length = text[-_SIDE:] if keep_end else text[:_SIDE], min(len(text), _SIDE)
    while length and font.getlength(shown) > width:
        length -= 1
        shown = f"…{text[len(text) - length :]}" if keep_end else f"{text[:length]}…"
    return shown
