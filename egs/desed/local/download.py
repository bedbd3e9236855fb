"""Download DESED: its tables and two archives from Zenodo, and the real clips from YouTube."""

import logging
import math
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from clips import Clip, ClipSet, Fetcher, read_clips
from prepare import SETS
from youtube import RATE, YtDlp

from sed.cache import digest
from sed.cli.options import positive_int, with_underscores
from sed.download.corpora import download_parser, fetch_corpus_archive, mirrored
from sed.download.http import download, require_room
from sed.errors import UserError
from sed.files import exclusive, move_aside
from sed.program import run_program
from sed.progress import logged_progress

log = logging.getLogger("sed.download")
TABLES = "https://zenodo.org/record/4639776/files/audioset_metadata.tar.gz"
STRONG_TABLE = "https://zenodo.org/record/6444477/files/audioset_strong.tsv"
ARCHIVES = {  # With the checksum, where we know it. A zip file has checksums of its own.
    "https://zenodo.org/record/4560759/files/DESED_public_eval.tar.gz": (
        "md5:c1bf328257523f7e93244f3c1b160eb4"
    ),
    "https://zenodo.org/record/6026841/files/dcase_synth.zip": None,
}
FROM_YOUTUBE = ("validation", "train_strong", "train_weak", "train_unlabelled")
ENOUGH_UNLABELLED = 0.1
BYTES_PER_SECOND = RATE * 2 * 2  # 16-bit stereo
# yt-dlp's wiki gives the limits as about 300 videos an hour for a guest, and 2,000 for an account.
GUEST_PACE, ACCOUNT_PACE = 280, 1000


def parse(arguments: Sequence[str]) -> Namespace:
    parser = download_parser(__doc__)
    add = parser.add_argument
    add("--cookies", type=Path, metavar="FILE", help="a YouTube account's cookies.txt")
    add(
        "--videos_per_hour",
        type=positive_int,
        metavar="N",
        help=f"(default: {GUEST_PACE}, or {ACCOUNT_PACE} with --cookies)",
    )
    add("--unlabelled", type=positive_int, metavar="N", help="try for only N unlabelled clips")
    add(
        "--yt_dlp",
        metavar="PROGRAM",
        default=os.environ.get("SED_YT_DLP"),
        help="(default: $SED_YT_DLP, else the yt-dlp beside --official_python or on the PATH)",
    )
    add("--official_python", metavar="PATH", help="the Python of tools/official")
    return parser.parse_args(with_underscores(arguments))


def find_yt_dlp(options: Namespace) -> YtDlp:
    if not shutil.which("ffmpeg"):
        raise UserError("cutting the YouTube clips needs ffmpeg: install it")
    python = options.official_python and shutil.which(options.official_python)
    beside = python and shutil.which("yt-dlp", path=Path(python).parent)
    wanted = os.path.expanduser(options.yt_dlp or beside or "yt-dlp")  # noqa: PTH111 (keeps ./)
    if not (program := shutil.which(wanted)):
        raise UserError(f"{wanted}: no such program; `make -C tools official` installs yt-dlp")
    cookies = options.cookies and options.cookies.expanduser().absolute()
    if cookies and not cookies.is_file():
        raise UserError(f"--cookies {cookies}: no such file")
    return YtDlp(Path(program).absolute(), cookies)


def fetch_tables(options: Namespace) -> None:
    fetch_corpus_archive(TABLES, None, options)
    strong = options.downloads / f"metadata/{SETS['train_strong'][0]}.tsv"
    try:
        read_clips(strong)
    except (UserError, FileNotFoundError):
        if strong.exists():  # The desed package saves an error page under this name.
            log.info("%s is not DESED's table: moved to %s", strong, move_aside(strong).name)
        download(mirrored(STRONG_TABLE, options.mirror), strong, check=read_clips)


def open_set(folder: Path, name: str) -> ClipSet:
    table, audio = SETS[name]
    # Shuffled, the same way for everyone, so that the start of a set is a fair sample of it.
    clips = sorted(read_clips(folder / f"metadata/{table}.tsv"), key=lambda clip: digest(clip.name))
    return ClipSet(name, clips, folder / "audio" / (audio or table), folder / f"missing/{name}.tsv")


def fetch_clips(sets: list[ClipSet], yt_dlp: YtDlp, options: Namespace) -> None:
    *labelled, unlabelled = sets
    wanted = len(unlabelled.clips[: options.unlabelled])
    enough = min(wanted, math.ceil(ENOUGH_UNLABELLED * len(unlabelled.clips)))
    first = sum(len(clip_set.pending()) for clip_set in labelled)
    total = first + len(unlabelled.pending(wanted))
    pace = options.videos_per_hour or (ACCOUNT_PACE if yt_dlp.cookies else GUEST_PACE)
    log.info(
        "Fetching %d clips from YouTube at %d an hour takes at least %.1f hours; training can "
        "start after %.1f",
        *(total, pace, total / pace, (first + len(unlabelled.pending(enough))) / pace),
    )
    scratch = options.downloads / ".videos"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(exist_ok=True)
    served = [clip.video for clip_set in sets for clip in clip_set.present]
    with logged_progress(None, "YouTube clips", total=total, smoothing=0) as bar:
        fetcher = Fetcher(yt_dlp, pace, scratch, served, bar)
        for clip_set in labelled:
            fetcher.fetch(clip_set)
            log.info("%s", clip_set.summary())
        for count in range(enough, wanted + 1):  # Stage 0 needs a clip in every set.
            fetcher.fetch(unlabelled, count)
            if unlabelled.present:
                break
        ready = all(clip_set.present for clip_set in sets)
        if ready and not any(clip_set.pending() for clip_set in labelled):
            log.info(
                "There is enough to start training: `./run.sh --stage 0` uses the clips that are "
                "here, also while the other unlabelled ones download"
            )
        fetcher.fetch(unlabelled, wanted)
        log.info("%s", unlabelled.summary())


def pending(sets: list[ClipSet], unlabelled: int | None) -> list[Clip]:
    return [clip for one in sets for clip in one.pending(unlabelled if one is sets[-1] else None)]


def main(arguments: Sequence[str]) -> None:
    options = parse(arguments)
    folder = options.downloads
    with exclusive(folder / "audio"):
        fetch_tables(options)
        sets = [open_set(folder, name) for name in FROM_YOUTUBE]
        clips = pending(sets, options.unlabelled)
        yt_dlp = find_yt_dlp(options) if clips else None
        size = BYTES_PER_SECOND * sum(clip.stop - clip.start for clip in clips)
        require_room(folder, size, "the audio from YouTube")
        for url, checksum in ARCHIVES.items():
            fetch_corpus_archive(url, checksum, options)
        if yt_dlp is None:
            log.info("%s", "\n".join(clip_set.summary() for clip_set in sets))
            return
        require_room(folder, size, "the audio from YouTube")  # The archives have taken some.
        fetch_clips(sets, yt_dlp, options)
        if left := pending(sets, options.unlabelled):
            raise UserError(
                f"{len(left)} clips were throttled or failed, as it says above: run again later, "
                "update yt-dlp, or go on without them with `./run.sh --stage 0`"
            )


if __name__ == "__main__":
    run_program(lambda: main(sys.argv[1:]))
