"""The published files of the models trained on AudioSet, and the names of their classes.

They stand apart from the encoders because a ready-made model is looked up without torch.
"""

import csv
from pathlib import Path
from typing import NamedTuple

from sed.download.weights import PublishedFile
from sed.errors import UserError
from sed.formats.text import read_text

RAW = "https://raw.githubusercontent.com"
RELEASE = "https://github.com/fschmid56/PretrainedSED/releases/download/v0.0.1"


class ClassList(NamedTuple):
    """A CSV file whose last column has the names."""

    file: PublishedFile
    size: int
    skipped: frozenset[str]
    sort: bool

    def read(self, path: Path) -> tuple[str, ...]:
        """The names, in the order of the classifier's rows."""
        rows = csv.reader(read_text(path).splitlines())
        names = [row[-1] for row in rows if row and row[-1] not in self.skipped]
        if not len(names) == len(set(names)) == self.size:
            raise UserError(
                f"{path} does not list the model's {self.size} classes: "
                f"replace it with {self.file.url}"
            )
        return tuple(sorted(names) if self.sort else names)


def _class_file(url: str, size: int) -> PublishedFile:
    return PublishedFile(url.rpartition("/")[2], url, None, size, "CC BY 4.0")


def _strong(name: str, sha256: str | None, size: int | None) -> PublishedFile:
    return PublishedFile(
        f"{name}_strong_1.pt", f"{RELEASE}/{name}_strong_1.pt", sha256, size, "MIT"
    )


YAMNET = PublishedFile(
    "yamnet.h5",
    "https://storage.googleapis.com/audioset/yamnet.h5",
    "13c3308955bbfaef262f175ac9c40e47b134573a93984f009220dd7cc12a1744",
    15_296_092,
    "Apache 2.0",
)
MN04 = PublishedFile(
    "mn04_as_mAP_432.pt",
    "https://github.com/fschmid56/EfficientAT/releases/download/v0.0.1/mn04_as_mAP_432.pt",
    "899a8c6217063f6941793102a2780b3dd788ab11fce468d9cf5f0577c453321c",
    4_066_513,
    "MIT",
)
FRAME_MN06 = _strong("frame_mn06", None, None)
FRAME_MN10 = _strong(
    "frame_mn10", "4a0fe320d5369987b772394c51881fb20a602967e6842f72f3e5c8181065ece7", 15_537_114
)
BEATS = _strong(
    "BEATs", "db13a79ae90a0cfd0f9911a6a1d8cdb89324322bee642dcfe32de022123b8b54", 364_091_999
)
ATST_FRAME = _strong(
    "ATST-F", "fbf2577958e3648d55ee8cea7e0e5260c4505fb0c13964e1ec81bc367cee5eda", 344_480_550
)

YAMNET_CLASSES = ClassList(
    _class_file(
        f"{RAW}/tensorflow/models/d318246cb23c77a401624f85a7607fba964769c1/"
        "research/audioset/yamnet/yamnet_class_map.csv",
        14_096,
    ),
    521,
    frozenset({"display_name"}),  # The header.
    sort=False,
)
STRONG_CLASSES = ClassList(
    _class_file(
        f"{RAW}/fschmid56/PretrainedSED/1aa47e482f7e89904cba2338999345025d8b4e36/"
        "hf_dataset_gen/metadata/class_labels_indices_strong.csv",
        10_661,
    ),
    447,
    frozenset(  # The training labels never have these.
        {
            "Heart murmur",
            "Outside, rural or natural",
            "Silence",
            "Source-ambiguous sounds",
            "Specific impact sounds",
            "Studio recording",
            "Throbbing",
            "Unmodified field recording",
            "Vibration",
        }
    ),
    sort=True,
)
