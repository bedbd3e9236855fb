"""Metrics for sound event detection, tagging and recognition. See docs/scoring.md."""

from sed.formats.scores import FrameScores
from sed.scoring.curves import choose_thresholds, threshold_curves
from sed.scoring.evaluation import detection_map, evaluate, recognition_metrics
from sed.scoring.f_scores import event_counts
from sed.scoring.metric import Metric
from sed.scoring.psds import class_psds
from sed.scoring.reference import Reference
from sed.scoring.settings import PSDS1, PSDS2, Collar, PsdsSettings, Settings
from sed.scoring.tracks import events_from_scores, scores_from_events

__all__ = [
    "PSDS1",
    "PSDS2",
    "Collar",
    "FrameScores",
    "Metric",
    "PsdsSettings",
    "Reference",
    "Settings",
    "choose_thresholds",
    "class_psds",
    "detection_map",
    "evaluate",
    "event_counts",
    "events_from_scores",
    "recognition_metrics",
    "scores_from_events",
    "threshold_curves",
]
