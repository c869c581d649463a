"""Folders that are slow to build, kept between runs in the user's cache."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def cached_folder(name: str, recipe: str, build: Callable[[Path], None]) -> Path:
    """Return the folder that `build` filled for this `recipe`, building it once across all processes."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onceward"
    root.mkdir(parents=True, exist_ok=True)
    folder = root / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
    complete = folder / ".complete"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            complete.touch()
    return folder
