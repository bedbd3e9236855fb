"""Time exact PSDS1 plus PSDS2 beside sed_scores_eval, on the same simulated scores.

  tools/venv/bin/python benchmarks/scoring.py --ref validation.tsv --durations durations.tsv

Without labels it draws clips like DESED's. Run it on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from scipy.special import expit

from sed.events import event_table
from sed.formats.labels import read_durations, read_labels
from sed.formats.scores import read_score_folder, score_table_name
from sed.reporting.tables import document
from sed.scoring import PSDS1, PSDS2, FrameScores, Reference
from sed.scoring.psds import exact_rocs, unit_weights
from sed.scoring.tracks import frame_tracks

ROOT = Path(__file__).resolve().parent.parent
FRAME = 0.01
Scores = dict[str, FrameScores]


def drawn_reference(clips: int = 1168) -> Reference:
    random = np.random.default_rng(0)
    durations = {f"{number}.wav": 10.0 for number in range(clips)}
    classes = [f"class{number}" for number in range(10)]
    rows = []
    for name in durations:
        for label in random.choice(classes, 2, replace=False):
            edges = np.sort(random.choice(10_000, 2 * random.integers(4), replace=False)) / 1000
            rows += [(name, onset, offset, label) for onset, offset in edges.reshape(-1, 2)]
    return Reference(event_table(rows), durations, classes)


def simulated_scores(reference: Reference, seed: int = 0, smooth: bool = False) -> Scores:
    """Blurred labels under slow and fast noise, so that almost no two scores are equal.

    Smooth scores have only noise blurred over 160 ms. They have fewer peaks, which suits
    sed_scores_eval.
    """
    random, truth, scores = np.random.default_rng(seed), reference.spans, {}
    for number, name in enumerate(reference.recordings):
        times = np.arange(round(reference.durations[name] / FRAME) + 1) * FRAME
        active = np.zeros((len(times) - 1, len(reference.classes)))
        own = truth[truth.recording == number]
        for label, onset, offset in zip(own.label, own.onset, own.offset, strict=True):
            active[round(onset / FRAME) : round(offset / FRAME), label] = 1
        slow, fast = random.normal(size=(2, *active.shape))
        logits = 4 * uniform_filter1d(active, 15, axis=0) - 3
        if smooth:
            logits += 7 * gaussian_filter1d(slow, 16, axis=0)
        else:
            logits += 7 * uniform_filter1d(slow, 50, axis=0) + 0.1 * fast
        scores[name] = FrameScores(times, expit(logits).astype(np.float32))
    return scores


def repeated(reference: Reference, times: int) -> tuple[Reference, Scores]:
    """The labels again and again, each time with new scores."""
    events, durations, scores = [], {}, {}
    for copy in range(times):
        events.append(reference.events.assign(filename=f"{copy}/" + reference.events["filename"]))
        for name, table in simulated_scores(reference, copy).items():
            durations[f"{copy}/{name}"], scores[f"{copy}/{name}"] = reference.durations[name], table
    return Reference(pd.concat(events), durations, reference.classes), scores


def both_psds(reference: Reference, scores: Scores) -> list[float]:
    fresh = Reference(reference.events, reference.durations, reference.classes)
    rocs = exact_rocs(fresh, frame_tracks(fresh, scores), [PSDS1, PSDS2], unit_weights(fresh))
    return [roc.score() for roc in rocs]


def timed(work: Callable[[], Any], runs: int) -> tuple[float, Any]:
    """The median wall time, and the last result."""
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds)), result


def json_from(command: Sequence[object]) -> Any:
    return json.loads(subprocess.check_output([str(word) for word in command]))


def write_inputs(folder: Path, reference: Reference, smooth: bool) -> list[object]:
    """Write the files that both commands read, and return the options that name them."""
    (folder / "scores").mkdir()
    header = "\t".join(["onset", "offset", *reference.classes])
    for name, table in simulated_scores(reference, smooth=smooth).items():
        cells = np.column_stack([table.times[:-1], table.times[1:], table.values])
        path, digits = folder / "scores" / score_table_name(name), "%.7g" if smooth else "%.9g"
        np.savetxt(path, cells, digits, "\t", header=header, comments="")
    ref, durations = folder / "ref.tsv", folder / "durations.tsv"
    reference.events.to_csv(ref, sep="\t", index=False)
    clips = pd.DataFrame(reference.durations.items(), columns=["filename", "duration"])
    clips.to_csv(durations, sep="\t", index=False)
    return ["--ref", ref, "--durations", durations, "--scores", folder / "scores"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ref", type=Path)
    parser.add_argument("--durations", type=Path)
    parser.add_argument("--official_python", default=ROOT / "tools/official/bin/python")
    parser.add_argument("--runs", type=int, default=3, help="of ours; sed_scores_eval runs once")
    kinds = ["rough", "smooth"]
    parser.add_argument("--scores", nargs="+", choices=kinds, default=kinds)
    options = parser.parse_args()
    if bool(options.ref) != bool(options.durations):
        parser.error("give --ref and --durations together")
    reference = drawn_reference()
    if options.ref and (events := read_labels(options.ref).events) is not None:
        classes = sorted(set(events["event_label"]))
        reference = Reference(events, read_durations(options.durations), classes)

    rows = [["Exact PSDS1 and PSDS2", "Ours (s)", "sed_scores_eval (s)", "Ratio"]]
    difference = 0.0
    for kind in options.scores:
        with tempfile.TemporaryDirectory() as name:
            inputs = write_inputs(Path(name), reference, smooth=kind == "smooth")
            scores, _ = read_score_folder(Path(name) / "scores", reference.recordings)
            command = [sys.executable, "-m", "sed", "score", "--json", *inputs]
            json_from(command)  # Compiles, the first time ever.
            in_memory, _ = timed(partial(both_psds, reference, scores), options.runs)
            whole, ours = timed(partial(json_from, command), options.runs)
            script = [options.official_python, ROOT / "utils/official_score.py", *inputs]
            their_whole, theirs = timed(partial(json_from, [*script, "--nj", os.cpu_count()]), 1)
        theirs = theirs["sed_scores_eval"]
        difference = max(difference, *(abs(ours[key] - theirs[key]) for key in ("psds1", "psds2")))
        for work, mine, other in (
            ("in memory", in_memory, theirs["seconds_in_memory"]),
            ("whole command", whole, their_whole),
        ):
            cells = f"{mine:.2f}", f"{other:.1f}", f"{other / mine:.1f}"
            rows.append([f"{kind.capitalize()} scores, {work}", *cells])
    sizes = [repeated(reference, times) for times in (1, 10)]
    small, large = (timed(partial(both_psds, *size), options.runs)[0] for size in sizes)

    print(document([f"{len(reference.recordings)} clips, {os.cpu_count()} cores", rows], ".md"))
    print(f"Ten times the clips: {large:.2f} s against {small:.2f} s, {large / small:.1f} times.")
    print(f"The tools differ by {difference:.1e}.")
    if difference > 1e-6:
        sys.exit("error: the two tools disagree")


if __name__ == "__main__":
    main()
