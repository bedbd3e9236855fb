"""The search of `tune` alone, on simulated scores. many_classes.py runs it in each copy.

An untrained network gives every class the same rule. These scores give many, so they also show
whether two copies choose alike.
"""

import json
import sys
import time
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy.special import expit

import sed
from sed.events import event_table
from sed.scoring import Reference

FRAME, FRAMES = 0.08, 6
CLASSES = [f"class{number}" for number in range(400)]


def main(clips: int) -> None:
    # Release 0.2.0, the usual baseline, has all three modules in one package.
    old = Path(sed.__file__).with_name("inference").joinpath("tuning.py").exists()
    stage, runtime = ("inference", "inference") if old else ("experiment", "runtime")
    tune = import_module(f"sed.{stage}.tuning").tune
    rules = import_module(f"sed.{runtime}.postprocessing")
    make_outputs = import_module(f"sed.{runtime}.outputs").Outputs
    random, rows, outputs = np.random.default_rng(0), [], {}
    common = 1 / np.arange(1, len(CLASSES) + 1)
    levels, noise = random.uniform(-5, -2, len(CLASSES)), random.uniform(0.3, 2, len(CLASSES))
    for name in map(str, range(clips)):
        logits = levels + noise * random.normal(size=(FRAMES, len(CLASSES)))
        for label in random.choice(len(CLASSES), 4, replace=False, p=common / common.sum()):
            first, stop = random.integers(3), random.integers(4, FRAMES + 1)
            rows.append((name, first * FRAME, stop * FRAME, CLASSES[label]))
            logits[first:stop, label] += 4
        frames = expit(logits).astype(np.float32)
        outputs[name] = make_outputs(frames, None, frames.max(axis=0))
    reference = Reference(event_table(rows), dict.fromkeys(outputs, FRAME * FRAMES), CLASSES)
    fixed = rules.PostProcessing(dict.fromkeys(CLASSES, rules.Rule(0.5, "median", 0.0)))
    started, cpu_started = time.perf_counter(), time.process_time()
    tuned = tune(fixed, ("thresholds", "median", "boxes"), outputs, reference, FRAME)
    costs = time.perf_counter() - started, time.process_time() - cpu_started
    print(json.dumps([*costs, {label: asdict(rule) for label, rule in tuned.by_class.items()}]))


if __name__ == "__main__":
    main(int(sys.argv[1]))
