"""Finding published weights: in $SED_WEIGHTS, then in the cache, then at their address."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlparse

from sed import __version__
from sed.cache import cache_folder, digest
from sed.errors import UserError
from sed.files import lock_for


@dataclass(frozen=True)
class PublishedFile:
    """`name` is its path under $SED_WEIGHTS. A download must match `sha256` and `size`."""

    name: str
    url: str
    sha256: str | None
    size: int | None
    licence: str


@dataclass(frozen=True)
class _HubFile(PublishedFile):
    repo: str
    filename: str


def hub_file(repo: str, filename: str, licence: str) -> PublishedFile:
    """A file of the Hugging Face hub, which `huggingface_hub` fetches and caches."""
    url = f"https://huggingface.co/{repo}/resolve/main/{filename}"
    return _HubFile(f"{repo}/{filename}", url, None, None, licence, repo, filename)


def fetch(file: PublishedFile) -> Path:
    """The file on this machine. A user's own copy in $SED_WEIGHTS is not held to the hash."""
    folder = os.environ.get("SED_WEIGHTS")
    if folder and (own := Path(folder, file.name).expanduser()).is_file():
        return own
    mend = f"save it as {Path(folder or '$SED_WEIGHTS', file.name)}"
    return _from_hub(file, mend) if isinstance(file, _HubFile) else _from_address(file, mend)


def resolve(source: str) -> Path:
    """The file that a user names by its path or its address."""
    address = urlparse(source)
    if address.scheme in ("http", "https"):
        # Not looked for in $SED_WEIGHTS, where another model may have the same file name.
        file = PublishedFile(Path(address.path).name or "weights", source, None, None, "unknown")
        return _from_address(file, "give its path in place of the address")
    if not (path := Path(source).expanduser()).is_file():
        raise UserError(f"pretrained is {source}: give public, random, an address or a file")
    return path


class NotDownloadedError(UserError):
    """A file is not on this machine, and SED_OFFLINE forbids downloading it."""

    name = ""


@contextmanager
def offline() -> Iterator[None]:
    before = os.environ.get("SED_OFFLINE", "")
    os.environ["SED_OFFLINE"] = "1"
    try:
        yield
    finally:
        os.environ["SED_OFFLINE"] = before


def _require_online(file: PublishedFile, mend: str) -> None:
    if os.environ.get("SED_OFFLINE", "").lower() not in ("", "0", "false", "no", "off"):
        error = NotDownloadedError(
            f"{file.name} is not on this machine, and SED_OFFLINE forbids downloading it: "
            f"unset SED_OFFLINE, or fetch {file.url} yourself and {mend}"
        )
        error.name = file.name
        raise error


def _not_fetched(file: PublishedFile, reason: str, mend: str) -> UserError:
    return UserError(
        f"could not download {file.name} ({reason}): "
        f"run again, or fetch {file.url} yourself and {mend}"
    )


def _from_address(file: PublishedFile, mend: str) -> Path:
    def check_size(path: Path) -> None:
        if file.size not in (None, found := path.stat().st_size):
            raise ValueError(f"it has {found:,} bytes, not {file.size:,}")

    folder = cache_folder() / digest([file.url, file.sha256])
    target = folder / file.name
    if target.is_file():
        return target
    _require_online(file, mend)
    from sed.download.http import DownloadError, download  # Its HTTP client is slow to import.

    with lock_for(folder):  # Every process of a training asks at once.
        try:
            return download(file.url, target, file.sha256 and f"sha256:{file.sha256}", check_size)
        except DownloadError as error:
            raise _not_fetched(file, error.reason, mend) from error


def _from_hub(file: _HubFile, mend: str) -> Path:
    from huggingface_hub import constants, get_session, hf_hub_download, try_to_load_from_cache

    from sed.download.http import HEADERS, TIMEOUT

    if isinstance(cached := try_to_load_from_cache(file.repo, file.filename), str):
        return Path(cached)
    _require_online(file, mend)
    try:
        # Without a network this fails at once, where the download would retry for minutes.
        get_session().head(constants.ENDPOINT, headers=HEADERS, timeout=TIMEOUT[0])
        return Path(
            hf_hub_download(
                file.repo, file.filename, library_name="sed-recipes", library_version=__version__
            )
        )
    except Exception as error:  # Its own, Xet's and its HTTP client's have no narrower base.
        raise _not_fetched(file, type(error.__cause__ or error).__name__, mend) from error
