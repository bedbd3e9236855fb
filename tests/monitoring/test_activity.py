"""`summarise`, against a count that is made minute by minute, and after `detect`."""

import io
import json
import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from meter import RATE, detect_command
from recordings import audiomoth, saved, with_chunks
from support import tones

from sed.cli.main import run_command
from sed.errors import UserError
from sed.labels.detections import read_detections
from sed.monitoring.activity import PERIODS, Placed, activity
from sed.monitoring.clock import time_zone

detect = pytest.fixture(detect_command, name="detect")


@pytest.mark.parametrize("by", PERIODS)
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        (None, "2024-02-28"),
        ("UTC+5:45", "2024-12-30"),
        ("Europe/Berlin", "2024-10-26"),
        ("America/Santiago", "2024-09-07"),  # Its summer time begins by skipping midnight.
    ],
)
def test_activity_is_that_of_a_count_by_the_minute(zone, day, by):
    random, zone = np.random.default_rng(1), zone and time_zone(zone)
    origin = datetime.fromisoformat(day).replace(tzinfo=UTC)

    def clock(minute):
        time = origin + timedelta(minutes=int(minute))
        return time.astimezone(zone) if zone else time.replace(tzinfo=None)

    def period(minute):
        time = clock(minute).replace(minute=0)
        names = {"day": time.date().isoformat(), "hour": time.isoformat(timespec="minutes")}
        return names.get(by, time.hour)

    recordings, rows, recorded, counts, busy = {}, [], Counter(), Counter(), Counter()
    for key, length in enumerate([2000, 60, 1, 300, 45, 7, 120]):
        first, site = 15 * random.integers(300) * bool(key), "ab"[key % 2]
        recordings[str(key)] = Placed(site, clock(first), 60.0 * length)
        recorded.update((site, period(first + minute)) for minute in range(length))
        sounding = set()
        for _ in range(0 if key == 3 else 12):
            onset, label = random.integers(length), "xy"[random.integers(2)]
            offset = onset + random.integers(150)
            rows.append((str(key), 60.0 * onset, 60.0 * offset, label))
            counts[site, period(first + onset), label] += 1
            sounding |= {(minute, label) for minute in range(onset, min(offset, length))}
        busy.update((site, period(first + minute), label) for minute, label in sounding)
    events = pd.DataFrame(rows, columns=["filename", "onset", "offset", "event_label"])
    table = activity(recordings, events, list("xyz"), by).set_index(["site", by, "event_label"])
    heard = table[table["hours_recorded"] > 0]
    assert sorted(heard.index) == sorted((*key, label) for key in recorded for label in "xyz")
    assert list(heard["count"]) == [counts[key] for key in heard.index]
    assert list(heard["seconds"]) == [60 * busy[key] for key in heard.index]
    minutes = [recorded[key[:2]] for key in heard.index]
    np.testing.assert_allclose(60 * heard["hours_recorded"], minutes, atol=1e-4)
    assert table.drop(heard.index)[["count", "seconds", "count_per_hour"]].isna().all(axis=None)


@pytest.fixture
def survey(tmp_path):
    """A marsh with a call across midnight, a gap of an hour and a silent file; and a wood."""
    for name, time, events in [
        ("marsh/20240501/a.WAV", "23:59:58 01/05/2024", [(0.96, 3.04, "low")]),
        ("marsh/20240502/b.WAV", "02:10:00 02/05/2024", []),
        ("=wood/c.WAV", "06:00:00 03/05/2024", [(0.96, 2, "low")]),
    ]:
        (path := tmp_path / "audio" / name).parent.mkdir(parents=True, exist_ok=True)
        with_chunks(saved(path, tones(events, 3.6), RATE), [audiomoth(f"{time} (UTC+2)")])
    return tmp_path / "audio"


@pytest.fixture
def summarise(capsys):
    def summarise(*arguments):
        capsys.readouterr()
        run_command(["summarise", *map(str, arguments)])
        return capsys.readouterr().out

    return summarise


EXPECTED = """\
site,hour,event_label,count,seconds,hours_recorded,count_per_hour,time_zone
'=wood,2024-05-03T06:00+02:00,low,1,1.04,0.001,1000.0,UTC+02:00
marsh,2024-05-01T23:00+02:00,low,1,1.04,0.000556,1800.0,UTC+02:00
marsh,2024-05-02T00:00+02:00,low,0,1.04,0.000444,0.0,UTC+02:00
marsh,2024-05-02T01:00+02:00,low,,,0.0,,UTC+02:00
marsh,2024-05-02T02:00+02:00,low,0,0.0,0.001,0.0,UTC+02:00
""".replace(",", "\t")


@pytest.mark.parametrize("form", ["tsv", "csv", "json", "raven", "audacity"])
def test_every_output_gives_the_same_summary(detect, summarise, survey, tmp_path, form):
    for out in [f"{tmp_path}/each/", tmp_path / f"all.{form}"][: 1 if form == "audacity" else 2]:
        detect(survey, "--format", form, "--out", out, "--clock", form != "audacity")
        assert summarise(out, "--classes", "low") == EXPECTED
        assert summarise(out, survey, "--classes", "low") == EXPECTED
        for manifest in list(tmp_path.rglob(".*.manifest.json")):
            manifest.unlink()
        assert summarise(out, survey) == EXPECTED
        assert list(read_detections(Path(out))["onset"]) == [0.96, 0.96]


def test_a_table_alone_does_not_say_what_was_recorded(detect, summarise, survey, tmp_path):
    detect(survey, "--out", table := tmp_path / "events.tsv")
    assert summarise(table).count("high hum") == 5
    assert "=wood" not in summarise(table, survey / "marsh")
    table.write_text(table.read_text().replace("0.96", "0.9"))
    with pytest.raises(UserError, match="name the audio"):
        summarise(table)
    with pytest.raises(UserError, match=r"=wood/c\.WAV, which is not among"):
        summarise(table, survey / "marsh")
    for empty in table, tmp_path / "empty.json":
        empty.write_text("")
        with pytest.raises(UserError, match="is empty"):
            summarise(empty, survey)
    detect(survey, "--out", tmp_path / "events.json")
    assert summarise(shutil.move(tmp_path / "events.json", tmp_path / "moved.json")) == EXPECTED


def test_detect_tells_the_clock_time_only_when_asked(detect, survey, capsys, caplog):
    saved(survey / "undated.wav", tones([(0.96, 2, "low")], 3), RATE)
    detect(survey)
    assert capsys.readouterr().out.partition("\n")[0].endswith("event_label\tconfidence")
    detect(survey, "--timezone", "UTC")
    times = pd.read_csv(io.StringIO(capsys.readouterr().out), sep="\t")["clock_time"].fillna("")
    assert list(times) == ["2024-05-03T04:00:00.960+00:00", "2024-05-01T21:59:58.960+00:00", ""]
    assert "no start (no time in its name or metadata): undated.wav" in caplog.text


def listed(path, **starts):
    rows = [{"filename": n, "duration": 60, "start": t, "events": []} for n, t in starts.items()]
    path.write_text(json.dumps(rows))
    return path


@pytest.mark.parametrize(
    ("other", "message", "mend"),
    [
        ("1970-01-01T00:00:07Z", "1 recording of 2 cannot", ["--skip_undated", "true"]),
        (None, "1 recording of 2 cannot", ["--skip_undated", "true"]),
        ("2000-01-01T00:00:07Z", "1 recording of 2 cannot", ["--skip_undated", "true"]),
        ("2001-01-01T00:00:07Z", r"from 2001-01-01 \(b\).*15 years", ["--since", "2024-01-01"]),
        ("2024-05-01T08:00+02:00", "several time zones", ["--timezone", "UTC"]),
        ("2024-05-01T06:00", "b in unknown", ["--recorder_zone", "UTC"]),
    ],
)
def test_what_cannot_be_placed_in_time_is_refused(summarise, tmp_path, other, message, mend):
    path = listed(tmp_path / "a.json", a="2024-05-01T06:10Z", b=other)
    with pytest.raises(UserError, match=message):
        summarise(path)
    [row] = summarise(path, *mend).splitlines()[1:]
    assert row.startswith("all\t2024-05-01T06:00+00:00\t\t0\t0.0\t0.0")


def test_one_overlap_among_many_recordings_is_pointed_out(summarise, tmp_path, caplog):
    starts = {f"{minute}": f"2024-05-01T06:{minute:02}" for minute in range(60)}
    summarise(listed(tmp_path / "a.json", **starts))
    assert "overlap" not in caplog.text
    summarise(listed(tmp_path / "a.json", **starts, b="2024-05-01T06:10"))
    assert "overlap in time, as b does" in caplog.text


@pytest.fixture
def counts(summarise, tmp_path, monkeypatch):
    """By site and class, in the current folder. None where the class was not listened for."""
    monkeypatch.chdir(tmp_path)

    def counts(*arguments):
        table = pd.read_csv(
            io.StringIO(summarise(*arguments, "--by", "day")), sep="\t", dtype={"site": str}
        )
        sums = table.groupby(["site", "event_label"])["count"].sum(min_count=1)
        return {"/".join(key): None if np.isnan(n) else n for key, n in sums.items()}

    return counts


def record(*names, events=((0.96, 2, "low"),)):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        saved(Path(name), tones(events, 3.6), RATE)


NAME = "20240501_060000.wav"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("folder", {"north": 1, "south": 1, "SURVEY": 2, "POND": 1}),
        ("prefix", {"SM1": 1, "all": 3, "POND": 1}),
        (r"_(0\d)\d{4}\.", {"06": 2, "07": 3}),
    ],
)
def test_sites(detect, counts, rule, expected):
    record(f"north/Data/SM1_{NAME}", f"trip/2024/05/01/south/{NAME}".replace("_06", "_07"))
    record(*(f"trip/2024050{n}_SURVEY/2024050{n}_070000.wav" for n in (2, 3)))
    record("trip/POND__0__20240504_060000.wav")
    shutil.move("north", "trip")
    detect("trip", "--out", "found.tsv", "--classes", "low")
    assert counts("found.tsv", "--site", rule) == {f"{site}/low": n for site, n in expected.items()}


def test_runs_that_fill_one_folder_count_each_recording_once(detect, counts, caplog):
    record(f"one/marsh/{NAME}", f"two/wood/{NAME}", events=[(0.96, 2, "low"), (2, 3, "high hum")])
    detect("one", "--out", "out/", "--classes", "low")
    detect("two/wood", "--out", "out/more/")
    detect("two", "--out", "out/", "--format", "raven", "--classes", "low")
    expected = {"marsh/low": 1, "marsh/high hum": None, "wood/low": 1, "wood/high hum": 1}
    assert counts("out") == counts("out", "one", "two") == expected
    detect("one", "two", "--out", "both/", "--classes", "low")
    assert counts("both") == {"one/low": 1, "two/low": 1}

    shutil.copy(f"one/marsh/{NAME}", "one/marsh/20240501_060000 (1).wav")
    detect("one", "--out", "copied.tsv", "--classes", "low")
    assert counts("copied.tsv") == {"marsh/low": 1} and "as a copy" in caplog.text


def test_another_sites_file_of_the_same_name_gets_no_events(detect, counts):
    record(f"rec/marsh/{NAME}")
    record(f"rec/wood/{NAME}", events=[])
    detect("rec", "--out", "both.tsv", "--classes", "low")
    assert counts("both.tsv", "rec/wood") == {"wood/low": 0}
    detect("rec/marsh", "--out", "marsh.tsv")
    for table in "marsh.tsv", shutil.copy("both.tsv", "moved.tsv"):
        for command in "summarise", "review":
            with pytest.raises(UserError, match="`detect` was given"):
                run_command([command, table, "rec/wood"])


def test_a_zone_can_be_corrected(detect, summarise, counts):
    record(NAME)
    detect(NAME, "--out", "found.tsv", "--recorder_zone", "UTC", "--timezone", "UTC+10")
    assert "T16:00+10:00" in summarise("found.tsv")
    assert "T06:00+10:00" in summarise("found.tsv", "--recorder_zone", "UTC+10")


def test_lost_time_is_not_recorded_time(detect, summarise, counts):
    noise = np.random.default_rng(0).normal(0, 0.01, 36 * RATE)
    content = bytearray(saved(path := Path(NAME).with_suffix(".flac"), noise, RATE).read_bytes())
    content[len(content) // 4 : -len(content) // 4] = bytes(len(content) // 2)
    path.write_bytes(content)
    detect(path, "--out", "found.tsv")
    hours = pd.read_csv(io.StringIO(summarise("found.tsv")), sep="\t")["hours_recorded"]
    assert list(hours) == pytest.approx([0.005] * 2, abs=0.0005)


def test_verdicts_and_a_class_map_correct_the_counts(counts):
    record(NAME)
    rows = [(0.1, "Bark"), (0.1, "Dog"), (0.5, "Dog"), (1, "Dog"), (1.5, "Dog"), (2, "dog")]
    rows += [(2.5, "Dog"), (2.5, "Cat"), (3, "Wind")]
    found = pd.DataFrame(rows, columns=["onset", "event_label"]).assign(filename=NAME)
    found.assign(offset=found["onset"] + 0.2).to_csv("found.csv", index=False)
    Path("map.csv").write_text("model,mine\nBark,hound\nDog,hound\nCat,cat\n")
    assert counts("found.csv", NAME, "--class_map", "map.csv") == {"all/hound": 6, "all/cat": 1}
    shared = {0.1: "accept,", 0.5: "reject,", 1: "relabel,fox", 2.5: "relabel,cat"}
    for name, own in ("ann.csv", "accept,"), ("bo.csv", "reject,"):
        lines = (f"{NAME},{t},{t + 0.2},hound,{v}\n" for t, v in (shared | {1.5: own}).items())
        Path(name).write_text(
            f"filename,onset,offset,event_label,verdict,new_label\n{''.join(lines)}"
        )
    judged = "--class_map", "map.csv", "--judged", "ann.csv", "--judged", "bo.csv"
    assert counts("found.csv", NAME, *judged) == {"all/hound": 2, "all/cat": 1, "all/fox": 1}
    assert counts("bo.csv", NAME) == {"all/hound": 1, "all/cat": 1, "all/fox": 1}


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        ("AUTO ID*,MANUAL ID", ["owl,wren", "owl,", "NoID,"], {"all/owl": 1, "all/wren": 1}),
        ("scientific_name,common_name,confidence", ["Strix aluco,Owl,0.8"], {"all/Owl": 1}),
    ],
)
def test_kaleidoscopes_and_birdnets_tables(counts, columns, cells, expected):
    record(NAME)
    rows = "".join(f",{NAME},{onset},1,{own}\n" for onset, own in enumerate(cells))
    Path("id.csv").write_text(f"FOLDER,IN FILE,OFFSET,DURATION,{columns}\n{rows}")
    assert counts("id.csv", NAME) == expected


@pytest.mark.parametrize("by", ["hour", "day"])
def test_the_files_are_written_and_a_users_own_is_kept(detect, summarise, survey, tmp_path, by):
    detect(survey, "--out", table := tmp_path / "events.tsv", "--classes", "low")
    (out := tmp_path / "summary.csv").write_text("mine")
    summarise(table, "--by", by, "--out", out, "--plot", tmp_path / "map.svg")
    summarise(table, "--by", by, "--out", out)
    assert [path.read_text() for path in tmp_path.glob("*.backup*")] == ["mine"]
    assert pd.read_csv(out)["count"].sum() == 2
    assert all(text in (tmp_path / "map.svg").read_text() for text in ("marsh", "No recording"))
    with pytest.raises(UserError, match="is the detections"):
        summarise(table, "--out", table)
