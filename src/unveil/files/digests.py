"""Content digests of files and arrays."""

import hashlib
from collections.abc import Buffer, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

READER_THREADS = 4  # Reading and hashing release the GIL.


def compute_file_sha256(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def hash_file(path: Path) -> int:
    """The first 64 bits of the SHA-256 of the file's content."""
    return int.from_bytes(compute_file_sha256(path)[:8])


def hash_files(paths: Iterable[Path], settings: object = None) -> str:
    """A digest of `repr(settings)` and the files' contents, independent of their paths."""
    with ThreadPoolExecutor(READER_THREADS) as pool:
        digests = pool.map(_try_hash_file, paths, buffersize=16 * READER_THREADS)
        return hash_buffers(chain([repr(settings).encode()], digests))


def hash_buffers(buffers: Iterable[Buffer], byte_count: int = 8) -> str:
    """The first `byte_count` bytes of the SHA-256 of the concatenated `buffers`, in hexadecimal."""
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.digest()[:byte_count].hex()


def _try_hash_file(path: Path) -> bytes:
    try:
        return hash_file(path).to_bytes(8)
    except OSError:  # The caller reports the error when it decodes the file.
        return b""
