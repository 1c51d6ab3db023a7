"""What a file is, by its first bytes, and its content out of any pipe, zip, compression or encoding."""

from __future__ import annotations

import codecs
import lzma
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa

from rba.core import limits
from rba.core.errors import InputError
from rba.core.names import file_name, listing

BLOCK_BYTES = 8 << 20

_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]

_STARTS = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "workbook": rb"\xd0\xcf\x11\xe0",
    "zip": rb"PK\x03\x04",
    "npy": rb"\x93NUMPY",
    "pickle": rb"\x80[\x02-\x05]",
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&|\x17rE8)",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "xz": rb"\xfd7zXZ",
}
ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def first_bytes(path: Path) -> bytes:
    """How a file starts. Nothing for a pipe, which can be read only once."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(8)


def format_of(path: Path) -> str:
    head = first_bytes(path)
    return next((name for name, start in _STARTS.items() if re.match(start, head)), "text")


def members(archive: zipfile.ZipFile, path: Path, source: str) -> list[zipfile.ZipInfo]:
    """A zip's files, once it is clear that they fit in memory."""
    found = [member for member in archive.infolist() if not member.filename.endswith("/")]
    limits.check_unpacked(sum(member.file_size for member in found), source, packed=path.stat().st_size)
    # zipfile unpacks the other methods without a bound.
    if {member.compress_type for member in found} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise InputError(f"{source}: has an unusual compression: write it with the usual one, deflate")
    return found


@contextmanager
def regular_file(path: Path, source: str) -> Iterator[tuple[Path, str]]:
    """A file that can be read twice, and its format. A pipe, `-` and a zip of one file are copied first."""
    with ExitStack() as stack:

        def copy(stream: IO[bytes]) -> Path:
            target = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
            with target.open("wb") as file:
                shutil.copyfileobj(stream, file)
            return target

        if str(path) == "-":
            path = copy(sys.stdin.buffer)
        elif not path.is_file():
            path = copy(stack.enter_context(path.open("rb")))
        if (kind := format_of(path)) == "zip":
            with refusing(ZIP_DAMAGE, source, "zip archive or workbook"), zipfile.ZipFile(path) as archive:
                # macOS adds `__MACOSX/._name` and `.DS_Store`.
                names = [m.filename for m in members(archive, path, source) if "/." not in f"/{m.filename}"]
                if {"[Content_Types].xml", "mimetype"} & set(names):
                    kind = "workbook"
                elif len(names) == 1:
                    path = copy(archive.open(names[0]))
                    kind = format_of(path)
                else:
                    raise InputError(
                        f"{source}: is a zip of {listing(names, 3)}, not of one table: unpack it"
                    )
        yield path, kind


def chunks(path: Path, source: str, size: int) -> Iterator[bytes]:
    """A regular file's bytes, decompressed."""
    kind = format_of(path)
    codec = kind if kind in ("gzip", "bz2", "zstd", "xz") else None

    def read() -> Iterator[bytes]:
        with path.open("rb") as raw, refusing((OSError, EOFError, lzma.LZMAError), source, f"{kind} file"):
            file = lzma.LZMAFile(raw) if codec == "xz" else pa.input_stream(raw, codec) if codec else raw  # noqa: SIM115
            yield from iter(lambda: file.read(size), b"")

    # A stream does not state its true size. Unpacking alone is far quicker than parsing, and keeps nothing.
    for number, _ in enumerate(read() if codec else ()):
        limits.check_expansion(number * size, path.stat().st_size, source)
    yield from read()


@contextmanager
def refusing(errors: tuple[type[BaseException], ...], source: str, what: str) -> Iterator[None]:
    """Turn a library's complaint about a damaged file into one line."""
    try:
        yield
    except InputError:
        raise
    except errors as error:
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"{source}: is a damaged {what} ({cause!r}): write it again") from None


def text_blocks(path: Path, notes: list[str], source: str | None = None) -> Iterator[bytes]:
    """A text file as blocks of UTF-8 that end at the end of a line."""
    pending, source = b"", source or file_name(path)
    with regular_file(path, source) as (file, _):
        for block in _decoded(chunks(file, source, BLOCK_BYTES), source, notes):
            # Only once more text follows, so that a small file is one block. A last CR may be half a CRLF.
            cut = max(pending.rfind(b"\n"), pending.rfind(b"\r", 0, -1)) + 1 if block else 0
            if cut:
                yield pending[:cut]
            if block and len(pending) - cut > limits.ROW_BYTES:
                size = limits.ROW_BYTES >> 20
                raise InputError(
                    f"{source}: has a line of over {size} MiB: give a table with one row on each line"
                )
            pending = pending[cut:] + block
    if pending:
        yield pending if pending.endswith(b"\n") else pending + b"\n"


def count_lines(block: bytes) -> int:
    return block.count(b"\n") + (b"\r" in block and block.count(b"\r") - block.count(b"\r\n"))


def _decoded(chunks: Iterator[bytes], source: str, notes: list[str]) -> Iterator[bytes]:
    decoder, first = None, next(chunks, b"")
    wide = first.startswith((codecs.BOM_LE, codecs.BOM_BE)) or 4 * first[:200].count(0) > len(first[:200])
    for chunk in chain([first], chunks, [b""]):
        if decoder is None and not wide and chunk.isascii():
            yield chunk
            continue
        try:
            decoder = decoder or codecs.getincrementaldecoder(_encoding(chunk, wide, source, notes))()
            # Files that were joined have a byte-order mark each.
            yield decoder.decode(chunk, final=not chunk).encode().replace(codecs.BOM_UTF8, b"")
        except UnicodeError:
            raise InputError(f"{source}: is not text, or mixes encodings: save it as CSV in UTF-8") from None


def _encoding(chunk: bytes, wide: bool, source: str, notes: list[str]) -> str:
    from charset_normalizer import from_bytes

    # Without a last character that may be cut in two.
    sample = chunk[:1024] if wide else chunk[: chunk.rfind(b"\n") + 1] if len(chunk) == BLOCK_BYTES else chunk
    found = from_bytes(sample, cp_isolation=_WIDE if wide else ["utf_8", "cp1252"], threshold=1e9)
    fits = [name for match in found for name in match.could_be_from_charset]
    # Windows-1252 seldom passes for UTF-8, so much of that means a damaged or mixed file.
    utf8 = len(re.findall(rb"[\xc2-\xf4][\x80-\xbf]", sample[: 1 << 20]))
    if wide or "utf_8" in fits or utf8 > sample[: 1 << 20].decode(errors="replace").count("\ufffd"):
        return next(iter(fits), "utf_16") if wide else "utf_8"
    notes.append(f"{source}: is not UTF-8, and was read as Windows-1252")
    return "cp1252"
