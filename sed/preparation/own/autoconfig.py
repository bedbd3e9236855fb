"""The settings of a new recipe, chosen from its data.

A choice named KEY replaces that key wherever the template has it. One named FILE.KEY is written to
that file, such as `decode.collar`.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from sed.annotations import known_ranges
from sed.errors import UserError
from sed.formats.datadir import DataFolder
from sed.preparation.mix_record import is_mixed
from sed.preparation.own.scale import WIDE_RATE, Choice, Timing, fit_band, fit_collar, fit_frames
from sed.preparation.sets import known_events, listened_seconds

Choices = dict[str, Choice]
Sets = Mapping[str, DataFolder]

BEST_ENCODER = "mn04"
LOWEST_AUDIBLE_RATE = 4000
SHORTEST_ENCODED = 0.32  # Seconds of a window, as the encoder hears it: one of its longest steps.
SHORTEST_WINDOW = 1.0
TEMPLATE_STEPS = 1000
"""Those of the template's last phase. A decoder's has twice as many."""
MOST_STEPS = 10000
MOST_QUERIES = 200
FEW_EVENTS, FEW_DEV_EVENTS = 500, 100
JUDGED_SHARE = 0.25
"""Where verdicts are more of what a set knows, it shows little of the sound between events."""
ABSENCE_PRIOR = 2.0
# The keys that are a number of frames.
IN_FRAMES = {"level_seconds": 10, "block_seconds": 2, "frame_block_seconds": 8, "shift_seconds": 64}


def fit_presets(
    sets: Sets, verdicts: pd.DataFrame | None, encoder: str, fetch: Callable[[str], object]
) -> tuple[Choices, Choices]:
    """For the small preset, and for every preset. `fetch` finds an encoder's weights, or raises."""
    train = sets.get("train") or sets["train_weak"]
    timing = Timing.of(train)
    both = {"decode.collar": fit_collar(timing)} | _for_verdicts(sets, verdicts)
    if sets["dev"].kind == "weak":
        both["select_by"] = Choice("tagging_f1", "dev has only tags")
    small = fit_band(train)
    rate = small["sample_rate"].value
    small |= fit_frames(train, both["decode.collar"].value, rate)
    frame, window = small["frame_seconds"].value, small["window_seconds"].value
    small |= {key: Choice(round(n * frame, 9), f"{n} frames") for key, n in IN_FRAMES.items()}
    small |= fit_encoder(encoder, rate, frame, window, fetch)
    if encoder in ("auto", "none", BEST_ENCODER):  # Another's weights may fit only one length.
        small["short_frames"] = _short_frames(train, frame, window)
    small |= _schedule(sets, window)
    if is_mixed(train):
        why = "mixtures lack what the field has"
        small |= {"field_rate": Choice(0.75, why), "noise_clips": Choice(2, why)}
    small |= _for_events(sets, timing, frame, window)
    if timing and timing.length > 9 * frame and timing.gap > 4 * frame:
        small |= _for_long_events(sets, frame, pretrained=len(small["front_end"].value) > 1)
    return small, both


def fit_encoder(
    asked: str, rate: int, frame: float, window: float, fetch: Callable[[str], object]
) -> Choices:
    """The mels, with a frozen encoder beside them if one helps and its weights can be had."""
    speed = min(1.0, WIDE_RATE / rate)
    if rate < LOWEST_AUDIBLE_RATE:  # As far up as leaves the encoder a step for every few frames.
        speed = min(WIDE_RATE / rate, max(1000 / rate, 2.0 ** round(math.log2(frame / 0.02))))
    name, reason = asked, f"--encoder {asked}"
    if asked == "auto" and window / speed < SHORTEST_ENCODED:
        name, reason = "none", "the windows are too short for a pretrained encoder"
    elif asked == "auto":
        name, reason = BEST_ENCODER, "mn04 knows AudioSet's sounds; the mels keep the detail"
    try:
        if name != "none":
            fetch(name)
    except UserError as error:
        if asked != "auto":
            raise
        name = "none"
        reason = (
            f"no pretrained encoder, since {error}. The recipe needs no weights; for a better "
            f"detector, run `sed-recipes fetch {BEST_ENCODER}` and then `new` again"
        )
    choices = {"front_end": Choice(["band"] if name == "none" else ["band", name], reason)}
    if name == BEST_ENCODER and speed != 1:
        choices["common.mn04_speed"] = Choice(speed, "brings the sounds into its range")
    if name == BEST_ENCODER and frame / speed < 0.08:
        choices["common.mn04_blocks"] = Choice([6, 10, 12], "its last blocks are too slow in time")
    return choices


def _short_frames(train: DataFolder, frame: float, window: float) -> Choice:
    frames = round(window / frame) // 16 * 4
    if frames * frame < SHORTEST_WINDOW:
        return Choice(0, "a window is short as it is")
    if np.quantile(list(train.durations.values()), 0.1) <= frames * frame:
        return Choice(0, "training has such short recordings, and pads them")
    return Choice(frames, "a quarter of a window, which is quicker for short files")


def _schedule(sets: Sets, window: float) -> Choices:
    """`max_steps` is a factor on the template's."""
    labelled = [sets[name] for name in ("train", "train_weak") if name in sets]
    events = sum(len(known_events(one)) for one in labelled)
    seconds = sum(map(listened_seconds, labelled))
    steps = min(MOST_STEPS, 150 + (events + seconds / window) / 3)
    amount = f"{events} labels in {seconds / 60:.3g} minutes"
    choices = {"max_steps": Choice(round(steps / TEMPLATE_STEPS, 2), amount)}
    choices["ema"] = Choice(round(min(0.99, 1 - 10 / steps), 3), "averages the last tenth at most")
    if (count := len(known_events(sets["dev"]))) < FEW_DEV_EVENTS:
        choices["validations"] = Choice(1, f"dev's {count} labels cannot tell a better checkpoint")
    if events < FEW_EVENTS:
        choices |= {"width": Choice(64, amount), "feed_forward": Choice(128, amount)}
    if "train_weak" not in sets and "train_unlabelled" not in sets:
        choices["consistency"] = Choice(0, "every recording has its events")
    unlabelled = sets.get("train_unlabelled")
    if unlabelled is None or sum(unlabelled.durations.values()) < seconds:
        none = Choice(0, "pretraining needs more unlabelled audio than labelled")
        choices |= {f"{phase}.max_steps": none for phase in ("warmup", "pretrain", "adapt")}
    return choices


def _for_events(sets: Sets, timing: Timing | None, frame: float, window: float) -> Choices:
    if timing is None:
        return {"median_seconds": Choice(round(3 * frame, 9), "3 frames")}
    events = known_events(sets["train"])
    counts = events.groupby(["filename", events["onset"] // window]).size()
    busy = math.ceil(counts.quantile(0.95))
    queries = min(MOST_QUERIES, max(20, 10 * math.ceil(2 * busy / 10)))
    choices = {
        "num_queries": Choice(queries, f"95% of the windows with events have {busy} or fewer"),
        "median_seconds": Choice(frame, "one frame, which keeps events apart"),
    }
    if (share := len(counts) * window / listened_seconds(sets["train"])) < 0.25:
        choices["common.event_share"] = Choice(0.5, f"only {share:.1%} of the windows have events")
    return choices


def _for_long_events(sets: Sets, frame: float, pretrained: bool) -> Choices:
    """They lie well apart, and often have pauses within them."""
    why = "the events are long, and may have pauses"
    choices = {
        "median_seconds": Choice(round(7 * frame, 9), f"{why}; used if none is tuned"),
        "tune": Choice(["thresholds", "median", "boxes", "deep_boxes"], why),
        "tune_by": Choice(["event_f1", "psds1"], why),
    }
    if (count := len(known_events(sets["dev"]))) < FEW_DEV_EVENTS:
        why = f"dev's {count} events are too few to choose among all filters"
        choices["tune"] = Choice(["thresholds", "deep_boxes"], why)
    if pretrained and (count := len(known_events(sets["train"]))) < FEW_EVENTS:
        careful = {"conv_channels": 4, "encoder_dropout": 0.75, "weight_decay": 0.5}
        careful["mixup_rate"] = 1.0
        choices |= {key: Choice(value, f"only {count} events") for key, value in careful.items()}
    return choices


def _for_verdicts(sets: Sets, verdicts: pd.DataFrame | None) -> Choices:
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
        choices["common.absence_prior"] = Choice(
            ABSENCE_PRIOR, "from verdicts alone, a model would hear each class everywhere"
        )
    if is_judged(sets["dev"]):
        choices["validations"] = Choice(1, "dev's verdicts cannot tell a better checkpoint")
    return choices
