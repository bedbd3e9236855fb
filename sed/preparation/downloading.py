"""What the corpora's download scripts share: their options, and mirrors of their hosts."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from sed.formats.archives import fetch_archive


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
