"""A folder of mixed soundscapes, with their labels."""

import io
import logging
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import soundfile

from sed.cache import Artifact, file_identity
from sed.errors import UserError
from sed.events import COLUMNS
from sed.files import atomic_folder, carry_over, exclusive, move_aside, write_text
from sed.formats.audio import find_audio
from sed.formats.text import a_few, table_text
from sed.preparation.mix_record import MIX_RECORD
from sed.preparation.soundscapes import Mixer, MixSettings
from sed.progress import progress

log = logging.getLogger(__name__)
LABELS = "events.tsv"
NO_CLASS = re.compile(r"-.+|_?(noise|backgrounds?([ _]noise)?|silence|other|negatives?)_?", re.I)


def mix_folder(
    sounds: Path,
    backgrounds: Path | None,
    out: Path,
    settings: MixSettings,
    force: bool = False,
    negatives: str | None = None,
    unlabelled: Sequence[Path] = (),
) -> None:
    """Write clips and their `events.tsv` to `out`. `sounds` has a folder per class.

    `negatives` says whether its folders such as `noise` are "classes" or "backgrounds". The
    recordings `unlabelled` may hold the sounds, so only parts of them become backgrounds.
    """
    by_class, more_beds = _sounds_by_class(sounds, negatives)
    beds = find_audio(backgrounds) if backgrounds else []
    if backgrounds and not beds:
        raise UserError(f"{backgrounds} has no audio: add some, or leave out --backgrounds")
    beds = list(dict.fromkeys(beds + more_beds))
    if any(
        out.resolve().is_relative_to(one.resolve()) or one.resolve().is_relative_to(out.resolve())
        for one in (sounds, backgrounds or sounds)
    ):
        raise UserError(f"{out} overlaps the folders that are mixed: choose another --out")
    files = {label: list(map(file_identity, paths)) for label, paths in by_class.items()}
    stamp = Artifact(
        out,
        MIX_RECORD,
        settings=asdict(settings),
        sounds=files,
        beds=list(map(file_identity, [*beds, *unlabelled])),
    )
    with exclusive(out):
        if out.is_dir() and not stamp.changed_inputs() and not force:
            clips = [path for path in stamp.changed_files() if path.name != LABELS]
            if not clips and (out / LABELS).exists():
                log.info("%s is up to date: skipped", out)
                return
            for path in filter(Path.exists, clips):
                log.warning("%s was changed or damaged: moved to %s", path, move_aside(path).name)
        elif out.exists() and (out.is_file() or any(out.iterdir())):
            if not force:
                raise UserError(f"{out} holds other files: choose a new --out, or add --force true")
            log.warning("%s: moved to %s", out, move_aside(out))
        with atomic_folder(out) as draft:
            mixer = Mixer(by_class, beds, unlabelled, settings)
            mixtures = _write_clips(mixer, draft, out.name)
            stamp.stamp = draft / MIX_RECORD
            stamp.notes = {"settings": asdict(settings), "mixtures": mixtures}
            stamp.save(sorted(draft.iterdir()))
            if (out / LABELS).exists():  # It may hold the user's corrections.
                (draft / LABELS).unlink()
            carry_over(out, draft)


def _sounds_by_class(
    folder: Path, negatives: str | None
) -> tuple[dict[str, list[Path]], list[Path]]:
    """And the sounds that are backgrounds."""
    by_class: dict[str, list[Path]] = {}
    for path in find_audio(folder):
        if path.parent == folder:
            raise UserError(f"{path} has no class: move it into a folder named after its class")
        by_class.setdefault(path.relative_to(folder).parts[0], []).append(path)
    unclear = [label for label in by_class if NO_CLASS.fullmatch(label) and negatives != "classes"]
    if unclear and not negatives:
        raise UserError(
            f"{a_few(folder / label for label in unclear)}: such a name often marks sounds that "
            "are no class. Add --negatives backgrounds to mix them in as --backgrounds, or "
            "--negatives classes"
        )
    beds = [path for label in unclear for path in by_class.pop(label)]
    if not by_class:
        raise UserError(f"{folder} has no audio: it needs a folder of sounds for each class")
    return by_class, beds


def _write_clips(mixer: Mixer, folder: Path, title: str) -> dict[str, object]:
    """Returns each clip's set and sounds."""
    rows: list[Sequence[object]] = [COLUMNS]
    mixtures: dict[str, object] = {}
    for number in progress(range(mixer.settings.clips), title):
        samples, events, used = mixer.clip(number)
        file = folder / f"mix{mixer.settings.seed}_{number:06d}.wav"
        encoded = io.BytesIO()  # libsndfile does not say why a write failed.
        soundfile.write(encoded, samples, mixer.settings.sample_rate, "PCM_16", format="WAV")
        file.write_bytes(encoded.getbuffer())
        rows += [(file.name, *event) for event in events] or [(file.name, "", "", "")]
        sounds = sorted(set(map(file_identity, used)))
        mixtures[file.stem] = {"set": mixer.set_of(number), "sounds": sounds}
    write_text(folder / LABELS, table_text(rows))
    return mixtures
