"""The one place that refuses labels which say only part.

Training and scoring take every event as certain, and all that is not labelled as absent. Soft
labels, annotated ranges and verdicts say otherwise, so they pass only where that changes nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import pandas as pd

from sed.errors import UserError
from sed.events import COLUMNS, CONFIDENCE, LIKELY
from sed.formats.labels.model import Labels, Span

SLACK = 0.25  # Seconds that may go unannotated, as where a duration was rounded.


def refuse_partial(
    labels: Labels,
    duration: Callable[[str], float | None] = lambda recording: None,
    detections: Sequence[pd.DataFrame] | None = None,
    frames: bool = False,
) -> None:
    """`duration` gives a recording's seconds, if they are known.

    A reference is scored against `detections`, and perhaps against the scores of all `frames`. It
    may be a detector's output, and may have unknown spans where nothing is scored.
    """
    if labels.rejected:
        raise UserError(
            f"{labels.rejected[0].place}: the row is marked as rejected or absent, and verdicts "
            "are not supported. If the recordings hold no events but the accepted ones, delete the "
            "other rows; if the column is no verdict, add --columns verdict=none"
        )
    if labels.partial or any(span.event_label for span in labels.annotated):
        raise UserError("verdicts and annotated ranges are not supported")
    unknown: Sequence[Span] = labels.unknown
    if detections is not None and not frames:
        unknown = _touched(unknown, detections)
    if unknown:
        raise UserError(
            f"{unknown[0].place}: the row is unsure or has not been judged, and labels that leave "
            "a stretch unknown are not supported. Decide such rows, or cut them out of the audio"
        )
    if labels.events is not None and CONFIDENCE in labels.events:
        least = 1 if labels.soft else LIKELY if detections is None else -float("inf")
        for row in (labels.events[CONFIDENCE].to_numpy() < least).nonzero()[0][:1]:
            raise UserError(
                f"{labels.places[row]}: the event has a confidence of "
                f"{labels.events[CONFIDENCE].iloc[row]:g}, and soft labels are not supported. "
                "Keep only the rows that are true, and add --columns confidence=none"
            )
    by_recording = defaultdict(list)
    for span in labels.annotated:
        by_recording[span.filename].append(span)
    for recording, spans in by_recording.items():
        reach = 0.0
        for span in sorted(spans):
            reach = max(reach, span.offset) if span.onset <= reach + SLACK else reach
        if reach + SLACK < (duration(recording) or float("inf")):
            raise UserError(
                f"{spans[0].place}: {recording} is annotated only in part ({spans[0].onset:g} to "
                f"{spans[0].offset:g} s), and annotated ranges are not supported: the rest would "
                "count as having no events. Cut the audio to what was annotated"
                + ("" if duration(recording) else ", or give --durations if that is all of it")
            )


def _touched(spans: Iterable[Span], detections: Sequence[pd.DataFrame]) -> list[Span]:
    unknown = defaultdict(list)
    for span in spans:
        unknown[span.filename].append(span)
    return [
        span
        for table in (detections if unknown else ())
        for name, onset, offset, label in table[COLUMNS].itertuples(index=False)
        for span in unknown.get(name, ())
        if span.event_label in ("", label) and onset < span.offset and span.onset < offset
    ]
