"""How a new recipe trains: from which pretrained encoder, how long, and how regularised."""

import math
from collections.abc import Callable, Mapping

import pandas as pd

from sed.annotations import known_ranges
from sed.errors import UserError
from sed.formats.datadir import DataFolder
from sed.preparation.own.fitting import NARROW_RATE, WIDE_RATE, Choice
from sed.preparation.sets import known_events, listened_seconds

BEST_ENCODER = "yamnet"
USUAL_MINUTES = 12.0
"""The labelled audio for which the presets' own numbers of steps are meant."""
FEW_MINUTES = 15.0
MOST_STEPS = 5.0
FEW_DEV_EVENTS = 100
JUDGED_SHARE = 0.25
"""Where verdicts are more of what a set knows, it shows little of the sound between events."""
ABSENCE_PRIOR = 2.0


def front_end(asked: str, sample_rate: float, fetch: Callable[[str], object]) -> Choice:
    """The mels, with a frozen encoder beside them if one helps and `fetch` finds its weights."""
    if asked == "none":
        return Choice(["plain"], "--encoder none")
    if asked != "auto":
        fetch(asked)
        return Choice(["plain", asked], f"--encoder {asked}")
    if sample_rate > WIDE_RATE:
        return Choice(["plain"], "the sounds are ultrasonic, and no pretrained encoder hears them")
    try:
        fetch(BEST_ENCODER)
    except UserError as error:
        return Choice(
            ["plain"],
            f"no pretrained encoder, since {error}. The recipe needs no weights; for a better "
            f"detector, run `sed-recipes fetch {BEST_ENCODER}` and then `new` again",
        )
    rest = "what lies above its 8 kHz" if sample_rate > NARROW_RATE else "the detail in time"
    why = f"YAMNet knows AudioSet's sounds and is quick on a CPU; the mels keep {rest}"
    return Choice(["plain", BEST_ENCODER], why)


def fit_training(sets: Mapping[str, DataFolder], fitted: Mapping[str, Choice]) -> dict[str, Choice]:
    """`max_steps` is a factor on each phase's steps."""
    labelled = [sets[name] for name in ("train", "train_weak") if name in sets]
    minutes = sum(map(listened_seconds, labelled)) / 60
    amount = f"{minutes:.1f} minutes of labelled audio"
    encoders, long_events = fitted["front_end"].value[1:], fitted["frame_seconds"].value >= 0.08
    factor = min(MOST_STEPS, max(1.0, math.sqrt(minutes / USUAL_MINUTES)))
    choices = {"max_steps": Choice(round(factor, 1), amount)}
    if encoders:
        choices["context_layers"] = Choice(1, "enough beside a pretrained encoder")
        choices["encoder_dropout"] = Choice(0.2, amount)
    if encoders == [BEST_ENCODER]:
        layers, why = ([6, 8, 10], "its surest") if long_events else ([4, 6, 8], "its quicker")
        choices["yamnet_layers"] = Choice(layers, f"{why} middle layers suit events this long")
    if encoders and long_events:
        choices["conv_channels"] = Choice(8, "the mels need only give the edges of long events")
    if encoders and long_events and minutes < FEW_MINUTES:
        careful = {
            "max_steps": 0.4,
            "conv_channels": 4,
            "encoder_dropout": 0.75,
            "weight_decay": 0.5,
        }
        choices |= {key: Choice(value, f"only {amount}") for key, value in careful.items()}
        choices["mixup_rate"] = Choice(1.0, f"only {amount}")
    if long_events:
        choices["median_seconds"] = Choice(0.56, "long events have pauses; used if none is tuned")
    events = None if sets["dev"].events is None else known_events(sets["dev"])
    if long_events and events is not None and len(events) < FEW_DEV_EVENTS:
        why = f"dev's {len(events)} events are too few to choose among all filters"
        choices["tune"] = Choice(["thresholds", "deep_boxes"], why)
    return choices


def fit_to_verdicts(
    sets: Mapping[str, DataFolder], verdicts: pd.DataFrame | None
) -> dict[str, Choice]:
    """What any preset needs where labels are mostly verdicts on a detector's detections."""

    def is_judged(folder: DataFolder | None) -> bool:
        if folder is None or folder.annotated is None or verdicts is None:
            return False
        own = verdicts[verdicts["filename"].isin(folder.audio)]
        judged = ((own["offset"] - own["onset"]) * (1 + (own["new_label"] != ""))).sum()
        known = known_ranges(folder.annotated, folder.durations, folder.classes)
        return judged > JUDGED_SHARE * known.length.sum()

    choices = {}
    if is_judged(sets.get("train")):
        choices["absence_prior"] = Choice(
            ABSENCE_PRIOR, "from verdicts alone, a model would hear each class everywhere"
        )
        choices["remove_background"] = Choice(False, "verdicts do not say how long the sounds last")
    if is_judged(sets["dev"]):
        choices["validations"] = Choice(1, "dev's verdicts cannot tell a better checkpoint")
    return choices
