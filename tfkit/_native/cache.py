"""The cache of compiled files, shared between processes.

An entry is a product and a small record of it, written last. The record holds the digests of the
product and of the files that it was built from, so a cut or stale product is built again.
"""

from __future__ import annotations

import atexit
import functools
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from tfkit._errors import BuildError

Build = Callable[[Path], Iterable[str] | None]

_MOST_ATTEMPTS = 4
_COARSEST_FILE_CLOCK = 2 * 10**9  # nanoseconds


def digest(parts: Iterable[str | bytes]) -> str:
    """A short name for a sequence of texts."""
    total = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode(errors="surrogatepass")
        total.update(b"%d:%b" % (len(data), data))
    return total.hexdigest()[:32]


def _file_digest(path: str | Path) -> str:
    return digest([Path(path).read_bytes()])


def _preferred_folder() -> Path:
    if named := os.environ.get("TFKIT_CACHE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(named)))
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.path.abspath(base), "tfkit")


@functools.cache
def _private_folder() -> Path:
    folder, owner = tempfile.mkdtemp(prefix="tfkit-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not in a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def cache_folder() -> Path:
    """The cache's folder; one private to this process if the usual one can't be written."""
    folder = _preferred_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return _private_folder()
    return folder if os.access(folder, os.W_OK | os.X_OK) else _private_folder()


def _find(folder: Path, stem: str) -> Path | None:
    try:
        record = json.loads((folder / f"{stem}.json").read_bytes())
        products: dict[Path, str] = {folder / n: d for n, d in record["products"].items()}
        is_whole = all(_file_digest(p) == d for p, d in (products | record["sources"]).items())
        return next(iter(products)) if is_whole else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def sources_of(product: Path) -> dict[str, str]:
    """The digest of each further file that a product was built from, by its path."""
    record = product.with_name(product.name.rpartition("-")[0] + ".json")
    try:
        return dict(json.loads(record.read_bytes())["sources"])
    except (OSError, ValueError, LookupError):  # it is not from the cache
        return {}


def _build_from_steady_files(build: Build, product: Path) -> dict[str, str]:
    """Builds until no file that was read can have changed meanwhile, and gives their digests."""
    before: dict[str, tuple[str, int]] = {}
    for _ in range(_MOST_ATTEMPTS):
        long_before = time.time_ns() - _COARSEST_FILE_CLOCK
        after = {p: (_file_digest(p), os.stat(p).st_ctime_ns) for p in build(product) or ()}
        recent = [p for p, stamp in after.items() if stamp[1] > long_before]
        if not (changed := [p for p in recent if after[p] != before.get(p)]):
            return {path: stamp[0] for path, stamp in after.items()}
        before = after
    raise BuildError(
        f"{changed[0]} keeps changing while it is compiled; try again once it is saved"
    )


def _add(folder: Path, stem: str, suffix: str, build: Build) -> Path:
    for abandoned in folder.glob(f"{stem}.building-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f"{stem}.building-", dir=folder) as scratch:
        built, record = Path(scratch, f"product{suffix}"), Path(scratch, "record.json")
        sources = _build_from_steady_files(build, built)
        files = [built, *Path(scratch).glob("product.json")]
        # The loader knows a library by its path, so other contents must get another one.
        name = f"{stem}-{digest(map(_file_digest, files))[:8]}"
        products = {name + file.suffix: _file_digest(file) for file in files}
        record.write_text(json.dumps({"products": products, "sources": sources}))
        for file in files:
            os.replace(file, folder / (name + file.suffix))
        os.replace(record, folder / f"{stem}.json")
    return folder / (name + suffix)


def cached_library(
    name: str, key_parts: Iterable[str | bytes], build: Build, *, suffix: str = ".so"
) -> Path:
    """The file for `key_parts`, built now unless it is in the cache.

    `build` writes the path that it is given, whose folder is its own scratch space. It may return
    the paths of further files that it read; a change to one of them then causes a new build. A
    .json file that it writes beside the product stays beside it.
    """
    stem = f"{name}-{digest(key_parts)}"
    if found := _find(_preferred_folder(), stem):
        return found
    import filelock

    try:
        folder = cache_folder()
        with filelock.FileLock(folder / f"{stem}.lock"):
            return _find(folder, stem) or _add(folder, stem, suffix, build)
    except OSError as error:
        raise BuildError(
            f"cannot build in the cache at {_preferred_folder()}: {error}. "
            "Free some space there, or set TFKIT_CACHE_DIR to another folder."
        ) from error
