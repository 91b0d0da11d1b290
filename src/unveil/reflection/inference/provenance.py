"""The record in a result's XMP of the source, model and settings that produced it."""

from contextlib import suppress
from pathlib import Path

from unveil.files.digests import compute_file_sha256, hash_buffers
from unveil.files.errors import ImageError
from unveil.images.formats import has_raw_suffix
from unveil.images.mask import Mask
from unveil.images.metadata.unveil_namespace import read_properties
from unveil.images.photo import Photo, wrap_decode_errors
from unveil.reflection.inference.quality import Quality

type Provenance = dict[str, str]  # XMP property names and values.

_DIGEST_BYTES = 16  # Of a SHA-256.


def build_provenance(
    source_digest: str, model_digest: str, quality: Quality, strength: float, mask: Mask | None, strip: bool
) -> Provenance:
    """Describe a result. It has no time or path, so that equal inputs give equal files."""
    return {
        "Software": "Unveil",
        "Source": source_digest,
        "Model": model_digest,
        "Quality": quality,
        "Strength": repr(float(strength)),
        "Mask": mask.digest[: 2 * _DIGEST_BYTES] if mask else "none",
        "Strip": str(bool(strip)),
    }


def read_provenance(photo: Photo) -> Provenance:
    """Return the record in `photo`, which is empty unless the photo is a result."""
    return read_properties(photo.header.xmp) | read_properties(photo.header.xmp_extension)


def is_original_raw(path: Path) -> bool:
    """Return whether `path` is a camera RAW file, by content or extension, that is not a result."""
    if not path.is_file():
        return False
    with suppress(ImageError):
        photo = Photo.open(path, accept_linear=True)
        return photo.header.format == "dng" and not read_provenance(photo)
    return has_raw_suffix(path)


def list_differences(recorded: Provenance, expected: Provenance) -> list[str]:
    """Return the lower-case names of the `expected` properties that `recorded` lacks or contradicts."""
    return [name.lower() for name, value in expected.items() if recorded.get(name) != value]


def compute_source_digest(photo: Photo) -> str:
    """Return the digest of the photo's file, or "none" if it came from an array."""
    if path := photo.file_path:
        with wrap_decode_errors(photo.name):
            return compute_file_digest(path)
    return hash_buffers([photo.file_bytes], _DIGEST_BYTES) if photo.file_bytes else "none"


def compute_file_digest(path: Path) -> str:
    return compute_file_sha256(path)[:_DIGEST_BYTES].hex()


def combine_digests(digests: list[str]) -> str:
    """Return the source digest of a result that has several sources."""
    return hash_buffers([" ".join(digests).encode()], _DIGEST_BYTES)
