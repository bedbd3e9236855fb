"""Annotations in tiers: Praat's TextGrid, and ELAN's .eaf and its export with a column per tier."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from sed.annotations import Annotations
from sed.errors import UserError
from sed.formats.labels.names import has_audio_suffix, name_parts
from sed.formats.labels.reading import UNNAMED, Reading, one_line
from sed.formats.labels.sheet import Sheet
from sed.formats.tables import find_column
from sed.formats.text import a_few

Entry = tuple[str, float, float, str]  # where, onset, offset, text
# Praat reads only quoted texts and numbers that stand alone, which serves its long and its short
# layout alike. praatio and pympi go by lines, and lose signs, exponents or the last interval.
PRAAT_VALUE = re.compile(r'"((?:[^"]|"")*)"|!.*|(?<![^\s=])([-+]?\.?\d[-+\d.eE]*)(?!\S)')
SCHEMA = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
ELAN_TIME = re.compile(r"(begin time|end time|duration)\W+(ss\.msec|hh:mm:ss\.ms|msec)", re.I)


def read_textgrid(reading: Reading, text: str) -> Annotations:
    """An interval without text is a gap between events."""
    values = (
        found[2] or found[1].replace('""', '"').strip()
        for found in PRAAT_VALUE.finditer(text)
        if found.lastindex
    )
    tiers: dict[str, list[Entry]] = {}
    with reading.laid_out_as("a whole Praat TextGrid"):
        _, kind, _, _, count = [next(values) for _ in range(5)]
        if kind != "TextGrid":
            raise ValueError(f"it holds a {kind}")
        for _ in range(int(count)):
            kind, name, _, _, size = [next(values) for _ in range(5)]
            entries = tiers.setdefault(name, [])
            for number in range(1, int(size) + 1):
                onset = float(next(values))
                offset = float(next(values)) if kind == "IntervalTier" else onset
                if (label := next(values)) or kind != "IntervalTier":
                    entries.append((f"tier {name}, entry {number}", onset, offset, label))
        if next(values, None) is not None:
            raise ValueError("it has more entries than it counts")
    _add_tiers(reading, reading.own_recording(), tiers)
    return reading.labels()


def read_elan(reading: Reading) -> Annotations:
    import pympi

    document = pympi.Eaf()
    document.remove_tier("default")
    document.adocument[SCHEMA] = ""  # pympi needs it, and only ELAN itself always writes it.
    try:
        pympi.Elan.parse_eaf(str(reading.path), document, suppress_version_warning=True)
    except Exception as error:  # pympi raises plain ones.
        raise UserError(
            f"{reading.path} is not a whole ELAN document ({error!r}): save it again in ELAN"
        ) from error
    if not document.tiers:
        raise UserError(f"{reading.path} is an ELAN document without tiers: annotate it first")
    (recording, shift), dependent = _linked_recording(reading, document.media_descriptors), []
    tiers: dict[str, list[Entry]] = {}
    with reading.laid_out_as("an ELAN document with times for every annotation"):
        for name in document.get_tier_names():
            if document.get_parameters_for_tier(name).get("PARENT_REF"):
                dependent.append(name)
                if reading.options.columns.get("label") != name:
                    tiers[name] = []
                    continue
            tiers[name] = [
                (f"tier {name}, entry {n}", (begin + shift) / 1000, (end + shift) / 1000, text)
                for n, (begin, end, text, *_) in enumerate(
                    document.get_annotation_data_for_tier(name), start=1
                )
            ]
    _add_tiers(reading, recording, tiers, dependent)
    return reading.labels()


def _linked_recording(reading: Reading, media: Sequence[Mapping[str, str]]) -> tuple[str, int]:
    """The medium that the file is named after, or else its first sound, and that one's offset.

    ELAN's times are the master medium's, which a linked file may start before.
    """
    linked: list[tuple[bool, bool, int, str, str | None]] = []
    for medium in media:
        name = _linked_file(reading.path.parent, medium)
        is_own = name_parts(name)[-1] == name_parts(reading.recording or "")[-1]
        is_sound = "audio" in (medium.get("MIME_TYPE") or "")
        linked.append((not is_own, not is_sound, len(linked), name, medium.get("TIME_ORIGIN")))
    *_, name, origin = min(linked, default=(True, True, 0, "", None))
    if not has_audio_suffix(name) or reading.options.ignores("filename"):
        name = reading.own_recording()
    if sum(not one[1] for one in linked) > 1:
        reading.notes.append("of its linked sounds, it labels only one")
    with reading.laid_out_as("an ELAN document"):
        return name, int(origin or 0)


def _linked_file(folder: Path, medium: Mapping[str, str]) -> str:
    """Its path where that leads to a file. Links seldom outlast a move, and then give a name."""
    relative, whole = (
        re.sub(r"^file:(//)?", "", unquote(medium.get(key) or ""))
        for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL")
    )
    for path in relative.lstrip("/"), whole:
        if os.path.isfile(folder / path):  # noqa: PTH113 (never raises)
            return os.path.normpath(path)
    return PureWindowsPath(relative or whole).name


def is_elan_table(sheet: Sheet) -> bool:
    return any(map(ELAN_TIME.fullmatch, sheet.columns))


def read_elan_table(sheet: Sheet) -> Annotations:
    reading = sheet.reading
    begin, end = sheet.take("onset", ["Begin Time"]), sheet.take("offset", ["End Time"])
    if not begin or not end:
        raise UserError(sheet.lacking("offset"))
    file = sheet.file_column()
    columns = [
        column
        for column in sheet.columns
        if not (ELAN_TIME.fullmatch(column) or find_column([column], ["File", "File Path"]))
    ]
    sheet.taken.update(columns)
    seconds = sheet.clock(begin, end)
    tiers: dict[str, dict[str, list[Entry]]] = {}
    for index, name in enumerate(sheet.recordings(file)):
        with reading.at(where := f"row {sheet.rows[index]}"):
            own = tiers.setdefault(name, {column: [] for column in columns})
            texts = {column: sheet[column][index] for column in columns if sheet[column][index]}
            # A row without any text does not show which of several tiers it is from.
            for column, text in (
                texts or {columns[0] if len(columns) == 1 else UNNAMED: ""}
            ).items():
                entry = where, seconds(begin, index), seconds(end, index), text
                own.setdefault(column, []).append(entry)
    for name in filter(None, tiers):
        _add_tiers(reading, name, tiers[name])
    return reading.labels()


def _add_tiers(
    reading: Reading,
    recording: str,
    tiers: Mapping[str, Sequence[Entry]],
    dependent: Collection[str] = (),
) -> None:
    """An entry's class is its text, or its tier's name where it has none.

    `--columns label=NAME` reads only that tier, and `label=tier` takes every class from its tier.
    """
    reading.mention(recording)
    chosen = reading.options.columns.get("label")
    by_tier = chosen == "tier" and chosen not in tiers
    if by_tier or chosen in tiers:
        reading.options.met.add("label")
    filled = [name for name in tiers if tiers[name] or name in dependent]
    used = [chosen] if chosen and chosen in tiers else [one for one in filled if tiers[one]]
    if unused := [name for name in filled if name not in used]:
        reading.notes.append(f"unused tiers: {a_few(unused, 8)}")
    elif len(used) > 1 and not by_tier:
        reading.notes.append(
            f"the tiers {a_few(used, 8)} are all read; --columns label=NAME picks one"
        )
    for name in used:
        for where, onset, offset, text in tiers[name]:
            with reading.at(where) as place:
                label = name if by_tier or not text.strip() else text
                reading.add(place, recording, onset, offset, one_line(label))
