"""Fetching a file so that an interruption costs little and nothing wrong is kept."""

import hashlib
import logging
import re
import shutil
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from sed import __version__
from sed.errors import UserError
from sed.files import exclusive
from sed.progress import logged_progress

log = logging.getLogger(__name__)
HEADERS = {"User-Agent": f"sed-recipes/{__version__}", "Accept-Encoding": "identity"}
TIMEOUT = (5, 60)  # Seconds to connect, and seconds of silence.
PAUSES = (2, 4, 8, 16, 32, 64)  # Seconds between tries that bring nothing.
LONGEST_PAUSE = 3600
BROKEN_OFF = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)
WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body|title|h1)", re.I)


class DownloadError(UserError):
    """A file did not arrive whole. `reason` lets a caller give another mend."""

    def __init__(self, url: str, target: Path, reason: str) -> None:
        super().__init__(
            f"could not download {url} ({reason}): run again to resume, "
            f"or fetch it yourself and save it as {target}"
        )
        self.reason = reason


def download(
    url: str,
    target: Path,
    checksum: str | None = None,
    check: Callable[[Path], object] | None = None,
    copies: int = 1,
) -> Path:
    """Fetch `url`, going on from an earlier attempt. `target` appears only when it is right.

    `checksum` is written as `md5:HEX` or `sha256:HEX`. `check` raises ValueError or UserError for
    the wrong content. The disk must have room for `copies` times the file's size.
    """
    with exclusive(target):
        if target.exists():
            try:
                _verify(target, checksum, check)
            except (ValueError, UserError) as error:
                raise UserError(f"{target} is wrong ({error}): delete it, and run again") from error
            return target
        partial = target.with_name(f"{target.name}.part")
        partial.touch()
        log.info("Downloading %s", url)
        try:
            _fetch_with_retries(url, partial, copies)
        except (requests.RequestException, ValueError) as error:
            raise DownloadError(url, target, _reason(error)) from error
        try:
            _verify(partial, checksum, check)
        except (ValueError, UserError) as error:
            partial.unlink()
            raise DownloadError(url, target, str(error)) from error
        return partial.replace(target)


def require_room(folder: Path, size: float, purpose: object) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{purpose} needs {size / 1e9:.1f} GB in {folder}, where {free / 1e9:.1f} GB are free: "
            "make room, and run again"
        )


def _verify(path: Path, checksum: str | None, check: Callable[[Path], object] | None) -> None:
    if not path.stat().st_size:
        raise ValueError("it is empty")
    if checksum:
        kind, expected = checksum.split(":")
        with path.open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.new(kind, usedforsecurity=False))
        if found.hexdigest() != expected:
            raise ValueError(f"its {kind.upper()} is {found.hexdigest()}, not {expected}")
    if check:
        check(path)


def _reason(error: Exception) -> str:
    if isinstance(error, requests.HTTPError):
        return f"HTTP {error.response.status_code}"
    return type(error).__name__ if isinstance(error, requests.RequestException) else str(error)


def _fetch_with_retries(url: str, partial: Path, copies: int) -> None:
    """A host that has never answered is not waited for: the machine is probably offline."""
    pauses, answered, most = iter(PAUSES), False, partial.stat().st_size
    while True:
        try:
            return _fetch_rest(url, partial, copies)
        except (requests.HTTPError, *BROKEN_OFF) as error:
            if partial.stat().st_size > most:
                pauses, answered, most = iter(PAUSES), True, partial.stat().st_size
                continue
            asked = None
            if isinstance(error, requests.HTTPError):
                if error.response.status_code != 429 and error.response.status_code < 500:
                    raise
                answered, asked = True, _retry_after(error.response)
            if not answered or (pause := next(pauses, None)) is None:
                raise
            seconds = pause if asked is None else asked
            if seconds > LONGEST_PAUSE:
                raise ValueError("the server asks us to wait for more than an hour") from error
            log.info("%s: %s; trying again in %.0f s", url, _reason(error), seconds)
            time.sleep(seconds)


def _retry_after(response: requests.Response) -> float | None:
    try:
        return Retry().get_retry_after(response.raw)
    except InvalidHeader:
        return None


def _fetch_rest(url: str, partial: Path, copies: int) -> None:
    have = partial.stat().st_size
    headers = HEADERS | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if have and response.status_code == requests.codes.range_not_satisfiable:
            if response.headers.get("Content-Range") != f"bytes */{have}":
                partial.write_bytes(b"")  # What we have is not a part of this file.
                _fetch_rest(url, partial, copies)
            return
        response.raise_for_status()
        start = have if response.status_code == requests.codes.partial_content else 0
        total = start + int(response.headers.get("Content-Length", 0))
        require_room(partial.parent, copies * total - have, partial.stem)
        chunks = response.iter_content(1 << 16)
        first = next(chunks, b"")
        # Checked before writing, so that a page of apologies does not replace gigabytes.
        if not start and WEB_PAGE.match(first):
            raise ValueError("the server sent a web page in its place")
        bar = logged_progress(
            None, partial.stem, initial=start, total=total or None, unit="B", unit_scale=True
        )
        with bar, partial.open("ab" if start else "wb") as file:
            for chunk in chain([first], chunks):
                bar.update(file.write(chunk))
