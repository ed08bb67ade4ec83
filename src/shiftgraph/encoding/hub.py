"""An encoder's files, from the Hugging Face hub or from its cache on this machine."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import huggingface_hub as hub  # which imports each of its submodules on first use

from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.progress import logger

CONFIG_FILE = "config.json"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def fetch_hub_file(source: str, file_names: Sequence[str], allow_download: bool) -> Path:
    """Return the local path of a repository's file. A cached file needs no network.

    Args:
        source: OWNER/REPOSITORY[@REVISION].
        file_names: Alternatives, in order of preference.
        allow_download: If False, raise instead of contacting the hub.

    Raises:
        ShiftgraphError: The file is not cached, and cannot or may not be downloaded.
    """
    repository, _, revision = source.partition("@")
    try:
        for file_name in file_names:
            path = hub.try_to_load_from_cache(repository, file_name, revision=revision or None)
            if isinstance(path, str) and os.path.exists(path):
                return Path(path)
        if allow_download:
            logger.info("Downloading %s from huggingface.co, once.", source)
            return _download_first_file(repository, revision or None, file_names)
    except Exception as error:  # the hub's client and its HTTP library share no base class
        reason = _describe_download_error(error, f"https://huggingface.co/{repository}", file_names)
        raise ShiftgraphError(f"Could not download the encoder {source}. {reason}") from error
    raise ShiftgraphError(
        f"The encoder {source} is not on this machine. To download it, name it in `encoder=`."
    )


def _download_first_file(repository: str, revision: str | None, file_names: Sequence[str]) -> Path:
    from huggingface_hub.errors import EntryNotFoundError

    for file_name in file_names:
        with suppress(EntryNotFoundError):
            # When offline this request fails at once, whereas a download would retry.
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, file_name, revision=revision))
            break
    else:
        raise EntryNotFoundError(file_name)
    return Path(hub.hf_hub_download(repository, file_name, revision=revision))


def _describe_download_error(error: Exception, url: str, file_names: Sequence[str]) -> str:
    from huggingface_hub import errors

    status_code = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return f"It is gated. Accept its terms at {url}, and set HF_TOKEN to your access token."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "There is no such repository. Check its name or, if it is private, set HF_TOKEN."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"There is no such revision. Give a branch, a tag or a commit of {url}."
    if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, FileNotFoundError):
        return f"It has no {' or '.join(file_names)}. Use an encoder in timm's format."
    if status_code == 429:
        return "The hub's rate limit was reached. Wait some minutes, or set HF_TOKEN to raise it."
    if status_code in (401, 403):
        return f"Access was denied (HTTP {status_code}). Check HF_TOKEN, and any proxy."
    if status_code:
        return f"The hub responded with HTTP {status_code}. Try again later."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS):
        return f"It cannot be stored ({error}). Set HF_HOME to a writable directory with space."
    return (
        f"Its first use needs a network connection ({type(error).__name__}). Connect and try "
        f"again, or copy {CONFIG_FILE} and {WEIGHT_FILES[0]} from {url} to a directory and give "
        "that as `encoder=`."
    )
