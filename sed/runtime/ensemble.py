"""Several models as one back end. Their logits are averaged, frame by frame.

The ensemble has the highest sample rate, the longest window and the shortest frames of its members.
Each member hears a window as it would a recording, so it is resampled and cut again as needed.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sed import __version__
from sed.config import Decoding, System
from sed.errors import UserError
from sed.formats.audio.samples import Resampler
from sed.formats.text import a_few
from sed.intervals import means_between
from sed.labels.classes import find_class, named_class
from sed.runtime.model_card import ModelCard
from sed.runtime.outputs import LEAST_SCORE, Outputs, WindowOutputs, as_frames, concatenated
from sed.runtime.postprocessing import PostProcessing, Rule
from sed.runtime.predictor import Predictor
from sed.runtime.windows import Window, stitch

SUREST = 1e-7  # As near to 0 or 1 as float32 gets.
NO_PROPOSAL = LEAST_SCORE / 2  # Where a decoder proposes nothing, it says only that much.

Members = Sequence[tuple[Path, ModelCard]]


class Ensemble:
    """`members` has each one's predictor and classes, among which are all of the card's."""

    def __init__(self, card: ModelCard, members: Sequence[tuple[Predictor, Sequence[str]]]) -> None:
        self.system, self.predictors = card.system, [predictor for predictor, _ in members]
        self.columns = [
            [own.index(named_class(label, own)) for label in card.classes] for _, own in members
        ]
        self.batch_size = min(predictor.backend.batch_size for predictor in self.predictors)

    def __call__(self, windows: np.ndarray, valid_frames: np.ndarray) -> WindowOutputs:
        system, shape = self.system, (len(windows), len(self.columns[0]))
        lengths = np.rint(valid_frames * system.frame_seconds * system.sample_rate).astype(int)
        lengths[valid_frames == system.frames] = system.window_samples
        audio = [window[:length] for window, length in zip(windows, lengths, strict=True)]
        heard, named = zip(*(self._hear(one, audio) for one in self.predictors), strict=True)
        tags, recognition = np.zeros(shape, np.float32), None
        frames = np.zeros((shape[0], system.frames, shape[1]), np.float32)
        for n, count in enumerate(valid_frames if "detection" in system.tasks else ()):
            frames[n, :count], _, tags[n] = self.combined([one[n] for one in heard], count)
        if "recognition" in system.tasks:
            logits = [np.array(one)[:, own] for one, own in zip(named, self.columns, strict=True)]
            recognition = np.exp(np.mean(logits, axis=0))
            recognition /= recognition.sum(1, keepdims=True)
        return WindowOutputs(tags, frames, recognition=recognition)

    def embed(self, windows: np.ndarray, valid_frames: np.ndarray) -> np.ndarray:
        raise UserError("an ensemble has no embeddings of its own: load one of its members")

    def combined(self, outputs: Sequence[Outputs], count: int) -> Outputs:
        """`count` frames of the ensemble, from what each member says of the same audio."""
        edges, frames, tags = np.arange(count + 1) * self.system.frame_seconds, [], []
        for one, predictor, columns in zip(outputs, self.predictors, self.columns, strict=True):
            step = predictor.system.frame_seconds
            scores = as_frames(one, max(1, round(edges[-1] / step)), step)[:, columns]
            scores = scores if one.proposals is None else scores.clip(NO_PROPOSAL)
            times = np.arange(len(scores) + 1) * step
            times[-1] = max(times[-1], edges[-1])
            frames.append(means_between(_logit(scores), times[:-1], times[1:], edges))
            tags.append(_logit(one.tags[columns]))
        return Outputs(_mean_probability(frames), None, _mean_probability(tags))

    def _hear(self, member: Predictor, audio: list[np.ndarray]) -> tuple[list, list]:
        """For each piece of audio, the member's outputs and its log-probabilities as one thing."""
        rates = self.system.sample_rate, member.system.sample_rate
        cut = [list(member.windows([Resampler(*rates).push(one, last=True)])) for one in audio]
        heard: list[tuple[Window, Outputs]] = []
        named, tasks = [], self.system.tasks
        for batch in member.batches(window for own in cut for window in own):
            found = member.backend(*member.inputs(batch))
            heard += member.heard(batch, found) if "detection" in tasks else []
            if "recognition" in tasks and found.recognition is not None:
                named += list(np.log(found.recognition.clip(np.finfo(np.float32).tiny)))
        stops = np.cumsum(list(map(len, cut)))
        parts = [slice(stop - len(own), stop) for own, stop in zip(cut, stops, strict=True)]
        return (
            [concatenated(stitch(heard[part], member.system)) for part in parts if heard],
            [np.mean(named[part], axis=0) for part in parts if named],
        )


def _logit(probs: np.ndarray) -> np.ndarray:
    probs = np.clip(probs, SUREST, 1 - SUREST, dtype=float)
    return np.log(probs / (1 - probs))


def _mean_probability(logits: Sequence[np.ndarray]) -> np.ndarray:
    return (1 / (1 + np.exp(-np.mean(logits, axis=0)))).astype(np.float32)


def joint_card(members: Members, classes: Sequence[str] | None = None) -> ModelCard:
    """Of the untuned ensemble, for `classes` or else for all, which the members must share."""
    cards = [card for _, card in members]
    wanted = [label for card in cards for label in card.classes] if classes is None else classes
    for folder, card in members:
        if lacking := sorted({label for label in wanted if not find_class(label, card.classes)}):
            raise UserError(
                f"{folder} has no class {a_few(lacking)}: the models of an ensemble need the same "
                "classes, unless --classes picks some that they all have"
            )
    rules = {label: _joint_rule(label, cards) for label in classes or cards[0].classes}
    decoding = Decoding(window_overlap=max(card.decoding.window_overlap for card in cards))
    selected_on = [card.provenance.get("selected_on") or "dev" for card in cards]
    provenance: dict[str, Any] = {
        "version": __version__,
        "commit": None,
        "seed": None,
        "selected_on": next((name for name in selected_on if name != "dev"), "dev"),
        "tuned_on": next(filter(None, (card.provenance.get("tuned_on") for card in cards)), None),
        "weights": f"of {len(cards)} models",
        "phases": {},
        "members": [{"model": str(at.resolve()), "method": c.system.method} for at, c in members],
    }
    system = _joint_system([card.system for card in cards])
    return ModelCard(tuple(rules), system, decoding, PostProcessing(rules), provenance, len(cards))


def _joint_system(systems: Sequence[System]) -> System:
    tasks = tuple(task for task in systems[0].tasks if all(task in s.tasks for s in systems))
    if not tasks:
        raise UserError("of these models, one only finds events and another only names segments")
    rate = max(system.sample_rate for system in systems)
    frame = min(system.frame_seconds for system in systems)
    return System(
        method="ensemble",
        tasks=tasks,
        sample_rate=rate,
        window_seconds=max(system.window_seconds for system in systems),
        hop_seconds=min(frame, int(frame * rate + 1e-6) / rate),
        frame_seconds=frame,
    )


def _joint_rule(label: str, cards: Sequence[ModelCard]) -> Rule:
    """The thresholds are averaged as the scores are. Of the members' filters, the middle one."""
    rules = [card.postprocessing.by_class[named_class(label, card.classes)] for card in cards]
    filters = [r for r, card in zip(rules, cards, strict=True) if card.decoding.output == "frames"]
    filters.sort(key=lambda rule: (rule.filter == "median", rule.seconds, rule.filter, rule.depth))
    middle = filters[len(filters) // 2] if filters else Rule(0, "median", 0)
    threshold = _mean_probability([_logit(np.array(rule.threshold)) for rule in rules])
    return replace(middle, threshold=round(float(threshold), 4))
