"""Storing only the new bytes of a file that has grown, or of an answer that repeats most of the last one."""

import mmap
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tradex.bronze.copies import (
    PATCH_FOLDER,
    Patch,
    copy_bytes,
    copy_path,
    copy_start,
    is_patch,
    offer,
    read_patch,
    stored_path,
)
from tradex.bronze.runs import REMOTE, BronzeFile, Whole
from tradex.bronze.standins import ERASED, is_erased
from tradex.errors import StoreError
from tradex.store.base import Store
from tradex.store.records import measure

# Sharing fewer bytes saves no block of a disk.
LEAST_SHARED = 4096
_LONGEST_FIRST_LINE = 1 << 16
# An answer is compared in blocks, each of which is looked for this far on from the last.
_BLOCK_BYTES = 256
_REACH_BYTES = 1 << 16
_MOST_MISSES = 64


def as_patches(
    store: Store, files: Sequence[BronzeFile], pages_before: Sequence[BronzeFile], folder: Path
) -> list[BronzeFile]:
    """The files, each as a patch where that is worth it. Their whole copies stay readable for as long as `folder`."""
    earlier = iter(page for page in pages_before if page.origin == REMOTE)

    def patched(file: BronzeFile) -> BronzeFile:
        before = next(earlier, None) if file.origin == REMOTE else None
        base = file.grown_from[0] if file.grown_from else before and before.key
        if not base or file.key.endswith(ERASED) or is_erased(store, base):
            return file
        try:
            whole = stored_path(store, file.key, folder)
            if file.grown_from:
                stored_path(store, file.grown_from[0], folder)
                patch = addition(whole, *file.grown_from)
            else:
                patch = _changes(store, before.key, whole, folder) if before and file.size > LEAST_SHARED else None
        except (StoreError, FileNotFoundError):
            return file  # The earlier copy is lost, or has expired.
        if not patch:
            return file
        write_patch(patch, whole, path := folder / os.urandom(8).hex())
        (size, digest), (prefix, number, name) = measure(path), file.key.rsplit("/", 2)
        store.put_file(key := f"{prefix}/{number}-{digest[:8]}{PATCH_FOLDER}/{name}", path)
        offer(folder, key, whole)
        return file.replace(
            key=key, size=size, hash=digest, whole=Whole(size=file.size, hash=file.hash, base=patch.base)
        )

    return [patched(file) if file.grown_from or file.origin == REMOTE else file for file in files]


def addition(whole: Path, base: str, size: int) -> Patch | None:
    """The patch for a file that begins with the `size` bytes of its earlier copy."""
    if size < LEAST_SHARED:
        return None
    with whole.open("rb") as stream:
        line = stream.readline(min(size, _LONGEST_FIRST_LINE))
    if len(line) == size:
        return None  # It may have been caught at its header while it was written anew, so all of it is judged.
    # Each line of JSON names its own fields.
    header = b"" if line.lstrip().startswith(b"{") else line
    return Patch(base=base, steps=((0, 0, size),), first_line=header if line.endswith(b"\n") else None)


def remade(file: BronzeFile, original: Path, target: Path) -> list[Path]:
    """What was stored of a file, if `original` is that file and has only grown since."""
    if not original.is_file() or original.stat().st_size < file.fetched.size:
        return []
    if file.whole and file.grown_from and (patch := addition(original, *file.grown_from)):
        write_patch(patch, original, target, file.whole.size)
    else:
        copy_start(original, target, file.size)
    return [target]


def write_patch(patch: Patch, whole: Path, target: Path, size: int | None = None) -> None:
    """Write a patch, taking its new bytes from `whole`, or from the first `size` bytes of that."""
    with whole.open("rb") as source, target.open("wb") as sink:
        sink.write(msgspec.json.encode(patch) + b"\n")
        for own, _, length in patch.steps:
            copy_bytes(source, sink, own)
            source.seek(length, os.SEEK_CUR)
        copy_bytes(source, sink, max((size or whole.stat().st_size) - source.tell(), 0))


def _changes(store: Store, key: str, whole: Path, folder: Path) -> Patch | None:
    """The patch for an answer. The n-th stands on number n less its lowest bit, so chains are short."""
    number = _patch_at(store, key, folder).number + 1 if is_patch(key) else 1
    while is_patch(key) and (earlier := _patch_at(store, key, folder)).number > number & (number - 1):
        key = earlier.base
    if not (base := copy_path(store, key, folder)).stat().st_size:
        return None
    with _mapped(base) as old, _mapped(whole) as new:
        steps, size = _shared(old, new), len(new)
    shared = sum(length for _, _, length in steps)
    return Patch(base=key, steps=steps, number=number) if shared >= max(LEAST_SHARED, size // 4) else None


def _patch_at(store: Store, key: str, folder: Path) -> Patch:
    with stored_path(store, key, folder).open("rb") as stream:
        return read_patch(stream, key)


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _shared(old: mmap.mmap, new: mmap.mmap) -> tuple[tuple[int, int, int], ...]:
    """The stretches of `old` that `new` has in the same order, as a patch's steps."""
    steps, start, done, misses = [], 0, 0, 0
    reach = _REACH_BYTES + max(len(new) - len(old), 0)
    while start + _BLOCK_BYTES <= len(old):
        if (found := new.find(old[start : start + _BLOCK_BYTES], done, done + reach + misses * _BLOCK_BYTES)) < 0:
            # Answers that share nothing are given up quickly.
            misses += 1
            start += _BLOCK_BYTES << misses // _MOST_MISSES
            continue
        length, stride = _BLOCK_BYTES, _REACH_BYTES
        while stride:
            block = old[start + length : start + length + stride]
            if len(block) == stride and new[found + length : found + length + stride] == block:
                length += stride
            else:
                stride //= 2
        steps.append((found - done, start, length))
        start, done, misses = start + length, found + length, 0
    return tuple(steps)
