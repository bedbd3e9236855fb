"""Download SPRSound 2022 from its repository: 470 MB when unpacked."""

from sed.download.corpora import download_parser, fetch_corpus_archive
from sed.program import run_program

# The commit fixes the contents. GitHub packs them anew, so the archive has no lasting checksum.
COMMIT = "45b0d5d435ff320c46585762fa1090afd0ebb318"
URL = f"https://github.com/SJTU-YONGFU-RESEARCH-GRP/SPRSound/archive/{COMMIT}.tar.gz"


def main() -> None:
    fetch_corpus_archive(URL, None, download_parser(__doc__).parse_args())


if __name__ == "__main__":
    run_program(main)
