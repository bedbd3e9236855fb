"""Copy a corpus's data folders, keeping the labels of a share of `train`'s recordings.

The others become `train_unlabelled`. Train with `./run.sh --stage 1 --datadir OUT`.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from sed.formats.datadir import read_data_folder, write_data_folder
from sed.preparation.sets import select


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datadir", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--share", type=float, default=0.1)
    options = parser.parse_args()
    paths = (table.parent for table in options.datadir.glob("*/wav.scp"))
    sets = {path.name: read_data_folder(path) for path in paths}
    names = np.random.default_rng(0).permutation(list(sets["train"].audio))
    kept, rest = np.split(names, [round(options.share * len(names))])
    sets["train_unlabelled"] = replace(select(sets["train"], rest), events=None, segments=None)
    sets["train"] = select(sets["train"], kept)
    for name, folder in sets.items():
        write_data_folder(replace(folder, path=options.out / name))


if __name__ == "__main__":
    main()
