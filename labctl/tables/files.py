"""Limits on users' files, and one way to say that a file cannot be read."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

from labctl_drivers.errors import Refusal

MAX_BYTES = 1 << 30  # after unpacking
MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 100_000_000
_UNREAD_FORMATS = {  # by their first bytes
    "a FITS file": rb"SIMPLE  =",
    "an old Excel (.xls) or password-protected workbook": rb"\xd0\xcf\x11\xe0",
    "a LabVIEW TDMS file": rb"TDSm",
    "a Parquet file": rb"PAR1",
    "a PDF file": rb"%PDF",
    "a Python pickle": rb"\x80[\x04\x05]\x95",
    "an XML file": rb"<\?xml",
    "a JSON file": rb'\[?\{"|[\[{]\r?\n',
}


def listing(items: Iterable[object], most: int = 12) -> str:
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise Refusal(f"{path} holds {size:,} bytes; the limit is {MAX_BYTES:,}")


def check_shape(path: Path, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        limits = f"{MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
        raise Refusal(f"{path} is too large: the limits are {limits}")


@contextmanager
def reading(path: Path) -> Iterator[list[str]]:
    """Name the file in whatever goes wrong, and give the members of a zip file such as xlsx or npz."""
    if not path.is_file():
        raise Refusal(f"{path} is a folder, not a file" if path.is_dir() else f"there is no file {path}")
    check_bytes(path, path.stat().st_size)
    with path.open("rb") as stream:
        if not (opening := stream.read(16)):
            raise Refusal(f"{path} is empty")
        for kind, signature in _UNREAD_FORMATS.items():
            if re.match(signature, opening):
                raise Refusal(f"{path} is {kind}, which labctl does not read. Save it as CSV, TIFF or npy.")
        try:
            members = ZipFile(stream).infolist() if opening.startswith(b"PK\x03\x04") else []
            check_bytes(path, sum(member.file_size for member in members))
            yield [member.filename for member in members]
        except Refusal, PermissionError:
            raise
        except Exception as error:  # decoders raise errors of every kind on damaged bytes
            raise Refusal(f"{path} is cut, corrupt, or not what its name says: {error}") from error
