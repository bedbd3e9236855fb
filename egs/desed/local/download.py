"""Download DESED: two archives from Zenodo, and the real clips from YouTube."""

import argparse
import logging
import shutil
import subprocess
from pathlib import Path

from sed.errors import UserError
from sed.formats.archives import fetch_archive
from sed.formats.files import exclusive, write_text
from sed.program import run_program

log = logging.getLogger(__name__)
ARCHIVES = {  # Address and MD5, where we know it. A zip file has checksums of its own.
    "https://zenodo.org/record/6026841/files/dcase_synth.zip": None,
    "https://zenodo.org/record/4560759/files/DESED_public_eval.tar.gz": (
        "md5:c1bf328257523f7e93244f3c1b160eb4"
    ),
}
YOUTUBE_FOLDERS = (
    "train/weak",
    "train/unlabel_in_domain",
    "train/strong_label_real",
    "validation/validation",
)
FETCH_CLIPS = """
import sys
from desed.download import download_audioset_data
download_audioset_data(sys.argv[1], audioset=True)
"""


def fetch_youtube_clips(folder: Path, python: str) -> None:
    done = folder / "youtube.done"
    if done.exists():
        log.info("The YouTube clips are already there; delete %s to try for the rest", done)
        return
    if not shutil.which("ffmpeg"):
        raise UserError("cutting the YouTube clips needs ffmpeg: install it")
    if subprocess.run([python, "-c", FETCH_CLIPS, folder], cwd=folder).returncode:
        raise UserError("the desed package failed, as it says above: run again to resume")
    for clips in YOUTUBE_FOLDERS:
        if not any((folder / "audio" / clips).glob("*.wav")):
            raise UserError(
                f"YouTube gave no clip of {clips}: see {folder / 'missing_files'}, "
                "update yt-dlp in tools/official, or ask DESED's organisers for the audio"
            )
    write_text(done, "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", type=Path)
    parser.add_argument(
        "--official_python", "--official-python", required=True, help="a Python that has `desed`"
    )
    options = parser.parse_args()
    folder = options.downloads.resolve()
    python = shutil.which(options.official_python)
    if python is None:
        raise UserError(
            f"{options.official_python}: no such Python; `make -C tools official` builds it"
        )
    for url, md5 in ARCHIVES.items():
        fetch_archive(url, folder, md5)
    with exclusive(folder / "youtube"):
        fetch_youtube_clips(folder, str(Path(python).absolute()))


if __name__ == "__main__":
    run_program(main)
