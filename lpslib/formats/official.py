"""Download the official human demonstrations of robomimic and of Push-T."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url
from huggingface_hub.file_download import http_get

from lpslib.errors import LpsError

REPOSITORY = "robomimic/robomimic_datasets"
SHA256_PATTERN = re.compile(r"[0-9a-f]{64}")


def _compute_sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def _wrap_download_errors(url: str) -> Iterator[None]:
    constants.HF_HUB_DISABLE_TELEMETRY = True  # which would contact the Hub even for a mirror
    try:
        yield
    except LpsError:
        raise
    except Exception as error:  # the library also raises its HTTP client's own exception types
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise LpsError(f"cannot download {url}: {cause} (run again to resume)") from error


def _download_verified(url: str, output_path: Path) -> None:
    """Download `url`. `hf_hub_download` neither resumes across runs nor verifies the SHA-256."""
    # The repository is public, so the user's token is not sent, in particular to a mirror.
    metadata = get_hf_file_metadata(url, token=False)
    digest, size = metadata.etag or "", metadata.size
    if size is None or not SHA256_PATTERN.fullmatch(digest):
        raise LpsError(f"{url} has no published SHA-256 and size to verify the download against")
    if output_path.exists():
        if _compute_sha256(output_path) != digest:
            raise LpsError(f"{output_path} exists and is not the published file; move it first")
        return
    # The name includes the hash, so that parts of two releases are never concatenated.
    partial_path = output_path.with_name(f"{output_path.name}.{digest[:12]}.partial")
    partial_path.parent.mkdir(parents=True, exist_ok=True)
    with partial_path.open("ab") as file:
        if file.tell() < size:
            http_get(url, file, resume_size=file.tell(), expected_size=size)
    if _compute_sha256(partial_path) != digest:
        partial_path.unlink()
        raise LpsError(f"the download of {url} failed its checksum and was discarded; run again")
    partial_path.replace(output_path)


def download_demonstrations(task: str, kind: str, output_directory: Path, endpoint: str) -> Path:
    """Download one HDF5 file unless it is already present, and return its path.

    An interrupted download resumes, and an existing file is never overwritten.

    Args:
        task: robomimic's name for the task, such as "can".
        kind: "ph" (one proficient human) or "mh" (several humans of mixed skill).
        output_directory: The directory in which `TASK_KIND.hdf5` is created.
        endpoint: The URL of the Hugging Face Hub or of a mirror.
    """
    filename = f"v1.5/{task}/{kind}/demo_v15.hdf5"
    url = hf_hub_url(REPOSITORY, filename, repo_type="dataset", endpoint=endpoint.rstrip("/"))
    output_path = output_directory / f"{task}_{kind}.hdf5"
    with _wrap_download_errors(url):
        _download_verified(url, output_path)
    return output_path


def _is_intact_zip(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile, zlib.error, OSError, EOFError:
        return False


def download_pusht(output_directory: Path, url: str) -> Path:
    """Download Push-T's zipped zarr store as `pusht.zip` unless it is present; return its path.

    No hash is published, so the archive's own checksums verify it. An interrupted download resumes.
    """
    output_path = output_directory / "pusht.zip"
    if output_path.exists():
        if not _is_intact_zip(output_path):
            raise LpsError(f"{output_path} exists and is not an intact archive; move it first")
        return output_path
    partial_path = output_path.with_name("pusht.zip.partial")
    output_directory.mkdir(parents=True, exist_ok=True)
    with _wrap_download_errors(url):
        size = get_hf_file_metadata(url, token=False).size
        with partial_path.open("ab") as file:
            if size is None or file.tell() < size:
                http_get(url, file, resume_size=file.tell(), expected_size=size)
    if not _is_intact_zip(partial_path):
        partial_path.unlink()
        raise LpsError(f"the download of {url} is not an intact archive and was discarded")
    return partial_path.replace(output_path)
