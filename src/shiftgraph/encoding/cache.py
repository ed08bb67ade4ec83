"""Embeddings on disk, keyed by the digest of the image file and the encoder's fingerprint."""

import os
import re
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from zlib import crc32

import numpy as np
from platformdirs import user_cache_path

from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.decoding import PREPROCESSING_VERSION
from shiftgraph.utils.progress import logger

_MAX_DIGESTS_PER_QUERY = 900  # below the parameter limit of older SQLite versions
_ROWS_PER_FETCH = 4096
_FLUSH_INTERVAL_SECONDS = 1
_FINGERPRINT_LENGTH = 32  # in a file name
_FILE_NAME_PATTERN = re.compile(r"[0-9a-f]{32}(-\d+)?(-int8)?\.sqlite")
_STORED_DTYPE = np.dtype("<f4")
_CREATE_TABLE = "CREATE TABLE IF NOT EXISTS embeddings (digest TEXT PRIMARY KEY, vector, checksum)"
_EVICT_OLDEST = "DELETE FROM embeddings WHERE rowid <= (SELECT max(rowid) FROM embeddings) - ?"


def get_cache_directory() -> Path:
    return Path(os.environ.get("SHIFTGRAPH_CACHE") or user_cache_path("shiftgraph")).expanduser()


class EmbeddingCache:
    """One encoder's SQLite file. A failure is a cache miss, and never a wrong embedding.

    Args:
        fingerprint: The hash that identifies the encoder.
        int8: Use the file of int8 embeddings. They are kept apart from floating-point ones, so
            that a result does not depend on which precision encoded an image first.
        dtype: The element type of the stored vectors.
        max_bytes: Beyond this size of the vectors, the oldest are evicted. By default none are.
    """

    def __init__(
        self,
        fingerprint: str,
        int8: bool = False,
        dtype: np.dtype = _STORED_DTYPE,
        max_bytes: int | None = None,
    ) -> None:
        self._fingerprint, self._int8 = fingerprint, int8
        self._dtype, self._max_bytes = dtype, max_bytes
        self._has_warned = False

    @cached_property
    def file(self) -> Path:
        stem = f"{self._fingerprint[:_FINGERPRINT_LENGTH]}-{PREPROCESSING_VERSION}"
        return get_cache_directory() / (f"{stem}-int8.sqlite" if self._int8 else f"{stem}.sqlite")

    def get(self, digests: Iterable[str]) -> dict[str, np.ndarray]:
        """Return the embedding of each digest that has an intact entry."""
        digests = list(digests)
        embeddings: dict[str, np.ndarray] = {}
        if not digests:
            return embeddings
        with self._suppress_failure(), self._connect() as database:
            for start in range(0, len(digests), _MAX_DIGESTS_PER_QUERY):
                batch = digests[start : start + _MAX_DIGESTS_PER_QUERY]
                query = f"SELECT * FROM embeddings WHERE digest IN ({','.join('?' * len(batch))})"
                for digest, vector, checksum in database.execute(query, batch):
                    if isinstance(vector, bytes) and _compute_checksum(digest, vector) == checksum:
                        embeddings[digest] = np.frombuffer(vector, self._dtype)
        return embeddings

    def put(self, embeddings: Mapping[str, np.ndarray]) -> None:
        """Store embeddings by digest, in one transaction."""
        rows = []
        for digest, embedding in embeddings.items():
            vector = embedding.astype(self._dtype).tobytes()
            rows.append((digest, vector, _compute_checksum(digest, vector)))
        with self._suppress_failure(), self._connect() as database, database:
            database.executemany("REPLACE INTO embeddings VALUES (?, ?, ?)", rows)
            if self._max_bytes is not None and rows:
                database.execute("PRAGMA secure_delete = ON")  # `forget` cannot find an evicted row
                database.execute(_EVICT_OLDEST, [self._max_bytes // len(rows[0][1])])

    @contextmanager
    def open_buffered_writer(self) -> Iterator[Callable[[str, np.ndarray], None]]:
        """Yield `write(digest, embedding)`, which flushes about once a second and on exit."""
        buffer: dict[str, np.ndarray] = {}
        flush_time = time.monotonic()

        def write(digest: str, embedding: np.ndarray) -> None:
            nonlocal flush_time
            buffer[digest] = embedding
            if time.monotonic() - flush_time > _FLUSH_INTERVAL_SECONDS:
                self.put(buffer)
                buffer.clear()
                flush_time = time.monotonic()

        try:
            yield write
        finally:
            if buffer:
                self.put(buffer)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.file, timeout=10)) as database:
            database.execute("PRAGMA synchronous = OFF")  # checksums detect a power cut's damage
            database.execute("PRAGMA cache_spill = OFF")  # readers then wait only for the commit
            database.execute(_CREATE_TABLE)
            yield database

    @contextmanager
    def _suppress_failure(self) -> Iterator[None]:
        """Log the first failure, and delete the file if it is corrupt."""
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if not self._has_warned:
                message = "Cannot use the cache %s (%s), which only costs time."
                logger.warning(message, self.file, error)
            self._has_warned = True
            if type(error) is sqlite3.DatabaseError:  # a locked or read-only file is a subclass
                with suppress(OSError):
                    self.file.unlink()


def iterate_cached_embeddings(
    fingerprint: str, feature_count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of digests, shape (n,), and embeddings, shape (n, feature_count).

    They come from all of the encoder's files, whatever the precision and preprocessing version.
    """
    query = "SELECT digest, vector FROM embeddings WHERE length(vector) = ?"
    for file in _list_cache_files():
        if not file.name.startswith(fingerprint[:_FINGERPRINT_LENGTH]):
            continue
        with _connect_for_erasure(file) as database:
            cursor = database.execute(query, [_STORED_DTYPE.itemsize * feature_count])
            while rows := cursor.fetchmany(_ROWS_PER_FETCH):
                digests, vectors = zip(*rows, strict=True)
                embeddings = np.frombuffer(bytearray().join(vectors), _STORED_DTYPE)
                yield np.array(digests, object), embeddings.reshape(-1, feature_count)


def list_cached_digests() -> np.ndarray:
    """Return the digests of the image files that any encoder has an embedding of."""
    digests = set()
    for file in _list_cache_files():
        with _connect_for_erasure(file) as database:
            digests |= {digest for (digest,) in database.execute("SELECT digest FROM embeddings")}
    return np.fromiter(digests, object)


def erase_embeddings(digests: Collection[str]) -> None:
    """Delete these image files' embeddings under every encoder, leaving no byte of them on disk.

    Raises:
        ShiftgraphError: A cache file cannot be read or written.
    """
    if not digests:
        return
    for file in _list_cache_files():
        with _connect_for_erasure(file) as database:
            with database:
                query = "DELETE FROM embeddings WHERE digest = ?"
                deleted_count = database.executemany(query, zip(digests)).rowcount
            if deleted_count:  # earlier writes may have left copies in free pages
                database.execute("VACUUM")


def _list_cache_files() -> list[Path]:
    files = get_cache_directory().glob("*.sqlite")
    return [file for file in files if _FILE_NAME_PATTERN.fullmatch(file.name)]


@contextmanager
def _connect_for_erasure(file: Path) -> Iterator[sqlite3.Connection]:
    """Unlike a failed lookup, a failure here would leave data behind, so it raises."""
    try:
        with closing(sqlite3.connect(file, timeout=60)) as database:
            database.execute("PRAGMA secure_delete = ON")
            database.execute(_CREATE_TABLE)
            yield database
    except sqlite3.Error as error:
        raise ShiftgraphError(
            f"The images cannot be erased from the cache {file} ({error}), so nothing was "
            "forgotten. Delete that file, which only costs time, and try again."
        ) from error


def _compute_checksum(digest: str, vector: bytes) -> int:
    return crc32(vector, crc32(str(digest).encode()))
