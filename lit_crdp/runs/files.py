"""Files that are either whole or absent, and that say which format they are in."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from lit_crdp.errors import UserError

FORMAT_VERSION = 1
PARTIAL = ".partial"
EXAMPLES = "examples.npz"
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r']")


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Write beside `path`, and take its place only once every byte is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(
        path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, allow_nan=False) + "\n"
    )


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    check_format(content, path)
    return content


def check_format(content: object, path: Path) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by lit_crdp: it has no format_version.")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, from a later release. Upgrade lit_crdp to open it.")


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, table.to_csv(index=False, lineterminator="\n"))


def read_table(path: Path) -> pd.DataFrame:
    # pandas' own parser may miss the last digit, and a radius must still equal the one that was asked for.
    return pd.read_csv(path, converters={"radius": lambda cell: float(cell or "nan")})


def inert(cell: Any) -> Any:
    """A cell that no spreadsheet reads as a formula: an apostrophe marks it as text."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_examples(folder: Path, **arrays: Any) -> None:
    """The sample images that reports show."""
    with atomic(folder / EXAMPLES) as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)


def fingerprint(settings: Mapping[str, Any]) -> str:
    """A short name for a set of settings, whatever their order."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
