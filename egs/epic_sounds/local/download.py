"""Download the EPIC-Sounds labels, and say how to get the audio, which has no open address."""

from pathlib import Path

from sed.download.corpora import download_parser, mirrored
from sed.download.http import download
from sed.errors import UserError
from sed.formats.audio import find_audio
from sed.formats.labels import require_column
from sed.formats.tables import read_table
from sed.program import run_program

LABELS = "https://raw.githubusercontent.com/epic-kitchens/epic-sounds-annotations/HEAD"
LISTS = ("train", "validation", "recognition_test_timestamps", "detection_test_videos")
GETTING_THE_AUDIO = """\
the labels are in {folder}, but the audio is not. Do one of these, and run again:
  1. Ask the maintainers (uob-epic-kitchens@bristol.ac.uk) for the EPIC-Sounds HDF5 file, and
     put it, or a link to it, in that folder as EPIC_audio.hdf5.
  2. Download the EPIC-KITCHENS-100 videos (about 1.1 TB) with
       git clone https://github.com/epic-kitchens/download-scripts-100
       cd download-scripts-100 && python epic_downloader.py --videos --output-path DIR
     and link DIR into that folder. They are read with ffmpeg.
  3. Put WAV files named after the videos (P01_01.wav) anywhere under that folder."""


def check_list(path: Path) -> None:
    require_column(path, read_table(path, ["video_id"]), ["video_id"])


def main() -> None:
    options = download_parser(__doc__).parse_args()
    folder = options.downloads
    for name in LISTS:
        file = f"EPIC_Sounds_{name}.csv"
        download(mirrored(f"{LABELS}/{file}", options.mirror), folder / file, check=check_list)
    if not (any(folder.glob("*.hdf5")) or any(folder.glob("*.h5")) or find_audio(folder)):
        raise UserError(GETTING_THE_AUDIO.format(folder=folder))


if __name__ == "__main__":
    run_program(main)
