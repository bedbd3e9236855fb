"""Write the detection challenge's file for each decoded set: submission.py EXP."""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

from sed.files import read_json, write_json

CLASSES = Path(__file__).with_name("classes.txt").read_text(encoding="utf-8").splitlines()

# The challenge's scale of pretraining: 1 is on public images, 2 on public video too, 3 is
# self-supervised on public data, 4 self-supervised on EPIC-KITCHENS too, and 5 on private data.
# Encoders that are not listed have heard AudioSet, which is video.
ENCODER_LEVELS = {"conv": 0, "crnn": 0, "resnet50": 1}


def pretraining_level(card: dict[str, Any]) -> int:
    """The highest level that applies to the model whose model.json is `card`."""
    phases = [phase["settings"] for phase in card["provenance"]["phases"].values()]
    levels = [4 for settings in phases if settings.get("pretext", "none") != "none"]
    if phases[0].get("pretrained") != "random":
        levels.append(ENCODER_LEVELS.get(card["system"]["encoder"], 2))
        levels.append(5 if card["system"].get("front_end") == "whisper" else 0)
    return max(levels, default=0)


def submission(decoded: Path, pretrained: int) -> dict[str, object]:
    """`pretrained` is the level of pretraining."""

    def table(name: str) -> pd.DataFrame:
        return pd.read_csv(decoded / name, sep="\t", keep_default_na=False)

    results: dict[str, list[object]] = {video: [] for video in table("tags.tsv")["filename"]}
    for event in table("candidates.tsv").itertuples():
        if event.event_label != "background":
            results[event.filename].append(
                {
                    "interaction": CLASSES.index(event.event_label),
                    "score": event.confidence,
                    "segment": [event.onset, event.offset],
                }
            )
    return {
        "version": "0.1",
        "challenge": "audio_based_interaction_detection",
        # Supervision levels: check them against the challenge's scale before you submit.
        "sls_pt": pretrained,
        "sls_tl": 3,
        "sls_td": 3,
        "t_mod": 0,
        "results": results,
    }


if __name__ == "__main__":
    exp = Path(sys.argv[1])
    pretrained = pretraining_level(read_json(exp / "model/model.json"))
    for candidates in sorted(exp.glob("decode/*/candidates.tsv")):
        target = candidates.with_name("submission.json")
        write_json(target, submission(candidates.parent, pretrained))
        print(f"Submission: {target}", file=sys.stderr)
