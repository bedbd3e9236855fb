"""Download URBAN-SED v2.0.0 from Zenodo: 6.6 GB."""

from sed.download.corpora import download_parser, fetch_corpus_archive
from sed.program import run_program

URL = "https://zenodo.org/record/1324404/files/URBAN-SED_v2.0.0.tar.gz"
CHECKSUM = "md5:a2d24a2148ece7c021fcc079ee87c2dc"


def main() -> None:
    fetch_corpus_archive(URL, CHECKSUM, download_parser(__doc__).parse_args())


if __name__ == "__main__":
    run_program(main)
