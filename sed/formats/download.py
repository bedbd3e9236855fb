"""Fetching and unpacking files so that an interruption costs little and leaves nothing wrong."""

import hashlib
import logging
import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import requests
from tqdm import tqdm

from sed.errors import UserError
from sed.formats.files import exclusive, write_text

log = logging.getLogger(__name__)
TIMEOUT = 60  # seconds of silence
BROKEN_OFF = (requests.ConnectionError, requests.exceptions.ChunkedEncodingError)


def download(url: str, target: Path, md5: str | None = None) -> Path:
    """Fetch `url`, going on from an earlier attempt. `target` appears only when it is whole."""
    with exclusive(target):
        if target.exists():
            if md5 and _md5(target) != md5:
                raise UserError(f"{target} does not have the MD5 {md5}: delete it, and run again")
            log.info("%s is already there", target)
            return target
        partial = target.with_name(f"{target.name}.part")
        partial.touch()
        try:
            _fetch_while_it_grows(url, partial)
        except requests.RequestException as error:
            reason = type(error).__name__
            if error.response is not None:
                reason = f"HTTP {error.response.status_code}"
            raise UserError(
                f"could not download {url} ({reason}): run again to resume, "
                f"or fetch it yourself and save it as {target}"
            ) from error
        if md5 and (found := _md5(partial)) != md5:
            partial.unlink()
            raise UserError(f"{url} arrived with the MD5 {found}, not {md5}: run again")
        return partial.replace(target)


def unpack(archive: Path, folder: Path) -> None:
    """Unpack a zip or tar file. Nothing is written outside `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                needed = sum(member.file_size for member in zipped.infolist())
                if needed > shutil.disk_usage(folder).free:
                    raise UserError(f"{archive} needs {needed / 1e9:.1f} GB in {folder}: make room")
                zipped.extractall(folder)
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(folder, filter="data")
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise UserError(
            f"{archive} cannot be unpacked ({error}): delete it, and run again"
        ) from error


def fetch_archive(url: str, folder: Path, md5: str | None = None) -> None:
    """Download and unpack, once. The archive may be deleted afterwards."""
    name = url.rsplit("/", 1)[-1]
    done = folder / f".{name}.unpacked"
    with exclusive(done):
        if done.exists():
            log.info("%s is already unpacked in %s", name, folder)
            return
        archive = download(url, folder / name, md5)
        log.info("Unpacking %s", archive)
        unpack(archive, folder)
        write_text(done, f"{url}\n")


def run_script(main: Callable[[], None]) -> None:
    """Run a corpus's download script with the commands' manners: a log, and one-line errors."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        main()
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _fetch_while_it_grows(url: str, partial: Path) -> None:
    while True:
        before = partial.stat().st_size
        try:
            return _fetch_rest(url, partial)
        except BROKEN_OFF:
            if partial.stat().st_size <= before:
                raise


def _fetch_rest(url: str, partial: Path) -> None:
    have = partial.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if have and response.status_code == requests.codes.range_not_satisfiable:
            if response.headers.get("Content-Range") != f"bytes */{have}":
                partial.write_bytes(b"")  # What we have is not a part of this file.
                _fetch_rest(url, partial)
            return
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            have = 0
        total = have + int(response.headers.get("Content-Length", 0))
        with (
            partial.open("ab" if have else "wb") as file,
            tqdm(desc=partial.stem, initial=have, total=total, unit="B", unit_scale=True) as bar,
        ):
            for chunk in response.iter_content(1 << 16):
                bar.update(file.write(chunk))


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
