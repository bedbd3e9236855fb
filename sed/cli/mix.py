"""Make strongly labelled soundscapes from isolated sounds and backgrounds.

Writes WAV clips and their events.tsv, ready for `new --train OUT`. A quarter of the clips are
mixed from sounds of their own, and `new` makes dev and test of those.
"""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from sed.cli.options import Parser, boolean
from sed.preparation.mixing import MixSettings, mix_folder

HELP = {
    "clips": "how many clips to write",
    "seconds": "the length of each",
    "sample_rate": "in Hz",
    "min_events": "the fewest events in a clip",
    "max_events": "the most",
    "max_repeats": "half of them repeat up to so many times in all, as calls do",
    "min_snr": "the quietest event's level over the background, in dB",
    "max_snr": "the loudest's",
    "semitones": "play each sound up to this much higher or lower, and so faster or slower",
    "seed": "the same seed gives the same clips",
}


def add_background_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--backgrounds", type=Path, metavar="DIR", help="to mix sounds over (default: noise)")
    add(
        "--negatives",
        choices=["backgrounds", "classes"],
        help="what folders of sounds such as noise, other or -owl hold (default: an error)",
    )


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--sounds", type=Path, required=True, help="a folder of isolated sounds for each class")
    add_background_options(parser)
    add("--out", type=Path, required=True, help="a new folder")
    for field in (field for field in fields(MixSettings) if field.name in HELP):
        text = f"{HELP[field.name]} (default: %(default)s)"
        add(f"--{field.name}", type=type(field.default), default=field.default, help=text)
    add("--hold_out", type=boolean, default=True, help="false: mix every clip from all the sounds")
    add("--denoise", type=boolean, default=True, help="false: leave each sound's noise floor in it")
    add("--force", type=boolean, default=False, help="true: move an existing --out aside")


def run(options: Namespace) -> None:
    settings = MixSettings(**{one.name: getattr(options, one.name) for one in fields(MixSettings)})
    out = options.out.resolve()
    mix_folder(options.sounds, options.backgrounds, out, settings, options.force, options.negatives)
    print(f"{settings.clips} clips and their events.tsv are in {options.out}")
