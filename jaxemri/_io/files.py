"""Reading settings files, and writing files atomically."""

import contextlib
import errno
import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..errors import InputError, require_known

_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Enough for 20,000 [[source]] tables. A larger file is probably data given in the wrong argument.
MAX_TEXT_LENGTH = 8_000_000


def read_text(path: str | os.PathLike[str], kind: str) -> str:
    """Return the text of a UTF-8 settings file. `kind`, such as "TOML", is for error messages."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_LENGTH + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as a {kind} file must be") from None
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(f"{path} exceeds the limit of {MAX_TEXT_LENGTH:,} characters for {kind}")
    return text


def read_toml(
    path: str | os.PathLike[str], tables: Iterable[str], repeatable: Iterable[str] = ()
) -> dict[str, Any]:
    """Return the named `tables` of a TOML file, empty if missing. Other names are rejected.

    A `repeatable` table may be written as [name] or many times as [[name]], and is a list.
    """
    text = read_text(path, "TOML")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Quoting the line shows what an editor hides, such as a no-break space.
        location = re.search(r"at line (\d+)", str(error))
        quoted = ": " + repr(text.split("\n")[int(location[1]) - 1][:100]) if location else ""
        raise InputError(f"{path} is not valid TOML: {error}{quoted}") from None
    tables = list(tables)
    for name, value in document.items():
        if not _is_table(value):
            headings = ", ".join(f"[{table}]" for table in tables)
            raise InputError(f"{path}: {name!r} must be under a heading, one of {headings}")
    require_known(document, tables, str(path))
    for name in document.keys() - set(repeatable):
        if isinstance(document[name], list):
            raise InputError(f"{path}: write [{name}] with single brackets; there can be only one")
    for name in repeatable:
        given = document.get(name, [])
        document[name] = given if isinstance(given, list) else [given]
    return {name: document.get(name, {}) for name in tables}


def _is_table(value: Any) -> bool:
    return all(isinstance(item, dict) for item in (value if isinstance(value, list) else [value]))


def require_file_path(path: str | os.PathLike[str]) -> None:
    """Reject an output `path` that names a directory or a device, which must not be replaced."""
    if os.path.isdir(path) or not os.path.basename(path):
        raise InputError(f"{path} is a directory, but the output is a file")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is a device or a pipe, but the output is a regular file")


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block ends without an error."""
    require_file_path(path)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.stem}.{os.getpid()}.part{path.suffix}")
    try:
        yield temporary_path
        move_durably(temporary_path, path)
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRORS:
            raise
        message = (
            f"{os.strerror(error.errno)}; earlier results are intact: free disk space and rerun"
        )
        raise OSError(error.errno, message, str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: str | os.PathLike[str], content: bytes | memoryview) -> None:
    """Write `content` atomically. HDF5 files are built in memory: h5py can crash on a full disk."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_json(path: str | os.PathLike[str], document: Any) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def move_durably(old_path: Path, new_path: Path) -> None:
    """Flush a file to disk and rename it, so that a power failure cannot leave a partial file."""
    with old_path.open("r+b") as file:
        os.fsync(file.fileno())
    old_path.replace(new_path)
