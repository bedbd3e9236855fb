"""Stage 0 reads the folders that recordings.yaml names.

For a corpus with a layout of its own, return its sets from `read_corpus` instead: see
docs/own_data.md. `folder` is then the --corpus of run.sh.
"""

from pathlib import Path

from sed.preparation.corpus import Corpus
from sed.preparation.own.recordings import read_recordings
from sed.preparation.own.sources import read_sources


def read_corpus(folder: Path) -> Corpus:
    return read_recordings(read_sources(Path(__file__).with_name("recordings.yaml")))
