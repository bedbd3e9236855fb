"""A YouTube video's audio through yt-dlp, and a clip of it through ffmpeg."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from sed.errors import UserError

RATE = 44100
TIMEOUT = 1800  # seconds
# Looked for first: YouTube's answer to too many requests also begins with "Video unavailable".
THROTTLED = re.compile(
    r"try again later|rate.limit|not a bot|captcha|HTTP Error 429|content isn.+t available", re.I
)
GONE = re.compile(
    r"^video unavailable\.?$|this video is (unavailable|not available)|private video|is private"
    r"|been removed|been terminated|no longer available|copyright|in your country"
    r"|confirm your age|age.restricted|members.only|channel's members",
    re.I,
)


class Failure(Exception):
    """No audio came, for a reason that says nothing certain about the video."""


class Throttled(Failure):
    """YouTube wants fewer requests."""


class Gone(Failure):
    """YouTube says that the video is removed, private or barred to us."""


def failure_of(output: str) -> Failure:
    """What yt-dlp's standard error means."""
    lines = output.strip().splitlines() or ["yt-dlp wrote no audio"]
    line = next((line for line in reversed(lines) if line.startswith("ERROR:")), lines[-1])
    reason = " ".join(re.sub(r"^ERROR: (\[\w+\] [\w-]+: )?", "", line).split())
    kind = Throttled if THROTTLED.search(reason) else Gone if GONE.search(reason) else Failure
    return kind(reason)


@dataclass(frozen=True)
class YtDlp:
    program: Path
    cookies: Path | None = None

    def fetch_audio(self, video: str, folder: Path) -> Path:
        """Save the best audio of `video` in the empty `folder`, or raise a Failure."""
        command: list[str | Path] = [self.program, "--ignore-config", "--quiet", "--no-playlist"]
        command += ["--format", "bestaudio/best", "--abort-on-unavailable-fragments"]
        command += ["--paths", folder, "--output", "audio.%(ext)s"]
        command += ["--cookies", self.cookies] if self.cookies else []
        done = _run([*command, f"https://www.youtube.com/watch?v={video}"])
        if not done.returncode and (audio := next(folder.glob("audio.*"), None)):
            return audio
        failure = failure_of(done.stderr)
        if "Netscape format" in str(failure):
            raise UserError(f"{self.cookies} is not a cookies.txt file in the Netscape format")
        if done.returncode == 2:  # It does not know one of the options.
            raise UserError(f"{self.program} cannot be used ({failure}): update it")
        raise failure


def cut(audio: Path, start: float, stop: float, target: Path) -> None:
    """Write seconds `start` to `stop` as 16-bit WAV, or as much of them as there is."""
    # Time is counted in decoded samples: a container's timestamps may be milliseconds off.
    trim = f"asetpts=N/SR/TB,atrim={start}:{stop}"
    done = _run(
        [
            *("ffmpeg", "-v", "error", "-y", "-i", f"file:{audio}", "-vn", "-af", trim),
            *("-ar", str(RATE), "-c:a", "pcm_s16le", "-f", "wav", f"file:{target}"),
        ]
    )
    if done.returncode:
        raise Failure(f"ffmpeg: {' '.join(done.stderr.split())[-200:]}")


def _run(command: list[str | Path]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"{command[0]} did not finish in {TIMEOUT} s") from None
