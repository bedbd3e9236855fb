"""A detector for some of a model's classes. Their events are the same as among all."""

from collections.abc import Iterable, Sequence

import numpy as np

from sed.formats.class_map import named_classes
from sed.runtime.detector import Detector
from sed.runtime.outputs import CLASS, Outputs, WindowOutputs
from sed.runtime.postprocessing import PostProcessing
from sed.runtime.predictor import Predictor


def with_classes(detector: Detector, names: str | Iterable[str]) -> Detector:
    chosen = named_classes([names] if isinstance(names, str) else names, detector.classes)
    predictor = _Selecting(detector.predictor, [detector.classes.index(c) for c in chosen])
    rules = detector.postprocessing.by_class
    return Detector(predictor, PostProcessing({label: rules[label] for label in chosen}))


class _Selecting(Predictor):
    """Classes are dropped after decoding, so that no query falls to its second-best class."""

    def __init__(self, whole: Predictor, columns: list[int]) -> None:
        super().__init__(whole.backend, whole.system, whole.decoding)
        self.whole, self.columns = whole, columns

    def interpret(self, found: WindowOutputs, seconds: Sequence[float]) -> list[Outputs]:
        return [self._selected(outputs) for outputs in self.whole.interpret(found, seconds)]

    def _selected(self, outputs: Outputs) -> Outputs:
        frames, proposals, tags = outputs
        if frames is not None:
            frames = frames[:, self.columns]
        if proposals is not None:
            rows, labels = np.nonzero(proposals[:, CLASS, None] == self.columns)
            proposals = proposals[rows]
            proposals[:, CLASS] = labels
        return Outputs(frames, proposals, tags[self.columns])
