"""Python environments for the systems that must not share ours."""

import sys
from pathlib import Path

from uv import find_uv_bin

from tests.servers.process import run


def install(folder: Path, *wanted: str | Path) -> None:
    """Make one in `folder`, on our own interpreter. `wanted` goes to `uv pip install`."""
    uv = find_uv_bin()
    run([uv, "venv", "--python", sys.executable, folder / "venv"])
    run([uv, "pip", "install", "--compile-bytecode", "--python", folder / "venv", *wanted])


def program(folder: Path, name: str) -> str:
    return str(folder / "venv" / "bin" / name)
