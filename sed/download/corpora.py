"""What the corpora's download scripts share: their options, mirrors, and unpacking archives."""

import gzip
import logging
import os
import shutil
import tarfile
import zipfile
import zlib
from argparse import ArgumentParser, Namespace
from pathlib import Path

from sed.download.http import download, require_room
from sed.errors import UserError
from sed.files import exclusive, write_text

log = logging.getLogger(__name__)
DAMAGED = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)


def download_parser(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("downloads", type=lambda text: Path(text).resolve(), help="the folder")
    parser.add_argument(
        "--mirror",
        metavar="URL",
        default=os.environ.get("SED_MIRROR"),
        help="fetch https://HOST/PATH from URL/HOST/PATH (default: $SED_MIRROR)",
    )
    parser.add_argument(
        "--no_checksums", action="store_true", help="accept archives that a mirror has packed anew"
    )
    return parser


def mirrored(url: str, mirror: str | None) -> str:
    return f"{mirror.rstrip('/')}/{url.partition('://')[2]}" if mirror else url


def fetch_corpus_archive(url: str, checksum: str | None, options: Namespace) -> None:
    checksum = None if options.no_checksums else checksum
    fetch_archive(mirrored(url, options.mirror), options.downloads, checksum)


def fetch_archive(url: str, folder: Path, checksum: str | None = None) -> None:
    """Download and unpack, once. The archive may be deleted afterwards."""
    name = url.rsplit("/", 1)[-1]
    done = folder / f".{name}.unpacked"
    with exclusive(done):
        if done.exists():
            log.info("%s is already unpacked in %s", name, folder)
            return
        archive = download(url, folder / name, checksum, _check_is_archive, copies=2)
        log.info("Unpacking %s", archive)
        unpack(archive, folder)
        write_text(done, f"{url}\n")


def unpack(archive: Path, folder: Path) -> None:
    """Unpack a zip or tar file. Nothing is written outside `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        if zipfile.is_zipfile(archive) and not tarfile.is_tarfile(archive):
            _unzip(archive, folder)
        else:
            _untar(archive, folder)
    except DAMAGED as error:
        cause = str(error).splitlines()[0]
        raise UserError(
            f"{archive} cannot be unpacked ({cause}): delete it, and run again"
        ) from error


def _check_is_archive(path: Path) -> None:
    try:
        if zipfile.is_zipfile(path) or tarfile.is_tarfile(path):
            return
    except DAMAGED:
        pass
    raise ValueError("it is not a zip or tar file")


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        members = zipped.infolist()
        new = (member for member in members if not (folder / member.filename).exists())
        require_room(folder, sum(member.file_size for member in new), f"unpacking {archive.name}")
        zipped.extractall(folder)


def _untar(archive: Path, folder: Path) -> None:
    """Write plain files only, a link as a copy. Python before 3.11.4 has no filter that does."""
    with tarfile.open(archive) as tarred:
        for member in tarred:
            name = Path(member.name)
            if name.anchor or ".." in name.parts:
                raise tarfile.TarError(f"{name} lies outside it")
            if member.isdir():
                (folder / name).mkdir(parents=True, exist_ok=True)
                continue
            try:
                content = tarred.extractfile(member)
            except (KeyError, RecursionError):  # A link to nothing in the archive, or to itself.
                content = None
            if content is None:
                raise tarfile.TarError(f"{name} is not a file")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                shutil.copyfileobj(content, file)
        while tarred.fileobj.read(1 << 20):  # gzip's checksum is at the very end.
            pass
