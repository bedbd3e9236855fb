"""Copy a corpus's data folders twice, without the labels of half of each `train` and `dev` clip.

In OUT/said, annotated.tsv says which half is known. In OUT/unsaid, the other half seems to have no
events. Train on each with `./run.sh --stage 1 --datadir`; the test set is whole in both.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from sed.annotations import known_ranges
from sed.events import event_table
from sed.formats.datadir import DataFolder, read_data_folder, write_data_folder
from sed.intervals import EVERY_CLASS, Intervals


def halved(folder: DataFolder, random: np.random.Generator) -> DataFolder:
    """The first or the second half of each recording is known, by chance."""
    ranges = event_table(
        (name, onset := random.integers(2) * seconds / 2, onset + seconds / 2, EVERY_CLASS)
        for name, seconds in folder.durations.items()
    )
    known = known_ranges(ranges, folder.durations, folder.classes)
    events = Intervals.of(folder.events, known.recordings, known.classes).intersect(known).table()
    return replace(folder, events=events, annotated=ranges)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datadir", type=Path)
    parser.add_argument("out", type=Path)
    options, random = parser.parse_args(), np.random.default_rng(0)
    for name in "train", "dev", "test":
        folder = read_data_folder(options.datadir / name)
        folder = folder if name == "test" else halved(folder, random)
        write_data_folder(replace(folder, path=options.out / "said" / name))
        write_data_folder(replace(folder, path=options.out / "unsaid" / name, annotated=None))


if __name__ == "__main__":
    main()
