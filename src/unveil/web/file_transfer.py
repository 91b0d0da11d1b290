"""Uploads and downloads: file name sanitising, decoding and attachment responses."""

import re
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from urllib.parse import quote

from fastapi import UploadFile
from fastapi.responses import Response, StreamingResponse

from unveil.images.formats import get_format
from unveil.images.photo import Photo
from unveil.reflection.inference import output_paths
from unveil.reflection.inference.result import Layer, Result

_CHUNK_BYTES = 1 << 20
_MAX_NAME_LENGTH = 255


def sanitize_filename(name: str | None) -> str:
    """Return the base name of `name` without control characters. It is never opened as a path."""
    base = re.split(r"[/\\]", name or "")[-1][-_MAX_NAME_LENGTH:].replace("%22", '"')  # Multipart escape.
    sanitized = "".join("_" if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") else c for c in base)
    return sanitized if sanitized.strip(". ") else "photo"


def open_upload(upload: UploadFile) -> Photo:
    return Photo.open(upload.file.read(), sanitize_filename(upload.filename), accept_linear=True)


def build_attachment(result: Result, format: str | None, strip: bool, layer: Layer) -> Response:
    """Return a download with the same bytes and file name as the output of `unveil remove`."""
    encoded = result.encode(format, strip=strip, layer=layer)
    path = Path(result.photo.name)
    path = output_paths.replace_format_suffix(path, format if get_format(path) else encoded.format)
    tag = output_paths.REFLECTION_TAG if layer == "reflection" else output_paths.CLEAN_TAG
    name = output_paths.add_name_tag(path, tag).name
    ascii_name = re.sub(r"[^A-Za-z0-9 ._()+-]", "_", name)
    headers = {
        "Content-Disposition": f"attachment; filename=\"{ascii_name}\"; filename*=utf-8''{quote(name)}",
        "Content-Length": str(len(encoded.data)),
    }
    if encoded.dropped:
        headers["Unveil-Dropped"] = quote(", ".join(encoded.dropped), safe=" ,")
    if layer == "clean" and (notes := result.list_notes(encoded.format, strip)):
        headers["Unveil-Notes"] = quote("; ".join(notes), safe=" ;")
    # Spool to disk so that a slow client pins no memory. The file is unlinked, so a crash cannot leave it.
    file = tempfile.SpooledTemporaryFile(_CHUNK_BYTES)  # noqa: SIM115
    file.write(encoded.data)
    return StreamingResponse(_read_chunks(file), headers=headers, media_type=f"image/{encoded.format}")


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
