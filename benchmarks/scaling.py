"""The dump's time, and the memory of the dump and of training, on a corpus and on ten times it."""

import tempfile
from pathlib import Path

from workbench import phase_options, run, write_corpus


def main() -> None:
    for clips in 200, 2000:
        with tempfile.TemporaryDirectory() as scratch:
            write_corpus(root := Path(scratch), clips)
            options = phase_options(root, "TEMPLATE/jitter/small", 16)
            dump = run("dump", *options)
            train = run("train", *options, "--exp", root / "exp", "--max_steps=125")
        print(
            f"{clips} clips: dump {dump.seconds:.1f} s and {dump.megabytes:.0f} MB; "
            f"125 training steps {train.megabytes:.0f} MB"
        )


if __name__ == "__main__":
    main()
