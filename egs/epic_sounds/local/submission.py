"""Write the detection challenge's file for each decoded set: submission.py EXP."""

import sys
from pathlib import Path

import pandas as pd

from sed.formats.files import read_json, write_json

CLASSES = Path(__file__).with_name("classes.txt").read_text(encoding="utf-8").splitlines()


def submission(decoded: Path, pretrained: bool) -> dict[str, object]:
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
        "sls_pt": 2 if pretrained else 0,
        "sls_tl": 3,
        "sls_td": 3,
        "t_mod": 0,
        "results": results,
    }


if __name__ == "__main__":
    exp = Path(sys.argv[1])
    system = read_json(exp / "model/model.json")["system"]
    pretrained = system["encoder"] in ("passt", "resnet50") or system["front_end"] == "whisper"
    for candidates in sorted(exp.glob("decode/*/candidates.tsv")):
        target = candidates.with_name("submission.json")
        write_json(target, submission(candidates.parent, pretrained))
        print(f"Submission: {target}", file=sys.stderr)
