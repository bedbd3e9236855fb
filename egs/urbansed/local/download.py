"""Download URBAN-SED v2.0.0 from Zenodo: 6.6 GB."""

import argparse
from pathlib import Path

from sed.formats.archives import fetch_archive
from sed.program import run_program

URL = "https://zenodo.org/record/1324404/files/URBAN-SED_v2.0.0.tar.gz"
MD5 = "md5:a2d24a2148ece7c021fcc079ee87c2dc"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", type=Path)
    fetch_archive(URL, parser.parse_args().downloads, MD5)


if __name__ == "__main__":
    run_program(main)
