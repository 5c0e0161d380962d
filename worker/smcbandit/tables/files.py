"""Opens a user's file, whether or not it is compressed."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_NOT_READ = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zX": "compressed with xz",
    b"BZh9": "compressed with bzip2",
}


class Text(NamedTuple):
    lines: io.TextIOWrapper
    share_read: Callable[[], float]


def is_parquet(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return file.read(len(_PARQUET)) == _PARQUET


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[Text]:
    """What is wrong with its bytes is raised as a ValueError that names it."""
    with path.open("rb") as file:
        start, size = file.peek(4)[:4], path.stat().st_size
        if start in _NOT_READ:
            raise ValueError(f"{path} is {_NOT_READ[start]}; save it as UTF-8 text, or with gzip")
        content = gzip.GzipFile(fileobj=file) if start.startswith(_GZIP) else file
        try:
            if b"\0" in content.peek(100)[:100]:
                raise UnicodeError
            lines = io.TextIOWrapper(content, "utf-8-sig", errors)
            yield Text(lines, lambda: file.tell() / size if size and file.seekable() else 0.0)
        except UnicodeError:
            raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is cut short or damaged: {error}") from None
