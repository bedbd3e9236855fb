"""Download the NIPS4B 2013 recordings (130 MB) and the NIPS4Bplus labels."""

from sed.download.corpora import download_parser, fetch_corpus_archive
from sed.program import run_program

# Neither publisher gives a checksum.
AUDIO = "https://sabiod.lis-lab.fr/nips4b/media/birds/NIPS4B_BIRD_CHALLENGE_TRAIN_TEST_WAV.tar.gz"
LABELS = "https://ndownloader.figshare.com/files/16334603"


def main() -> None:
    options = download_parser(__doc__).parse_args()
    for url in AUDIO, LABELS:
        fetch_corpus_archive(url, None, options)


if __name__ == "__main__":
    run_program(main)
