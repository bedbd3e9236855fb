"""Starts in files that are laid out as the recorders' firmware and specifications say."""

import struct
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from recordings import audiomoth, ffmpeg, saved, with_chunks

from sed.errors import UserError
from sed.formats.detections import Detected
from sed.monitoring.clock import Clock, TimePattern, describe_starts, time_zone


def wav(path, before=(), after=(), **options):
    return with_chunks(saved(path, np.zeros(801), 8000), before, after, **options)


def guano(time, *more):
    return b"guan", "\n".join(["GUANO|Version: 1.0", f"Timestamp:  {time}", *more]).encode()


def wamd(time, expansion=1):
    fields = {0: b"\1\0", 1: b"SM4", 5: time.encode(), 15: struct.pack("<H", expansion)}
    return b"wamd", b"".join(struct.pack("<HI", tag, len(v)) + v for tag, v in fields.items())


def bext(time):
    return b"bext", (bytes(320) + time.encode()).ljust(602, b"\0")


def start(path, **settings):
    clock = Clock(**settings)
    time = clock.in_zones({"a": clock.start_of(Path(path))})["a"].time
    return time and time.isoformat()


@pytest.mark.parametrize(
    ("chunk", "expected"),
    [
        (audiomoth("23:30:05 01/02/2024 (UTC)"), "2024-02-01T23:30:05+00:00"),
        (audiomoth("23:30:05 01/02/2018"), "2018-02-01T23:30:05+00:00"),
        (audiomoth("23:30:05 01/02/2024 (UTC+10)"), "2024-02-01T23:30:05+10:00"),
        (audiomoth("23:30:05 01/02/2024 (UTC-5)"), "2024-02-01T23:30:05-05:00"),
        (
            audiomoth("23:30:05 01/02/2024 (UTC-3:30)", "during deployment 94F3AB"),
            "2024-02-01T23:30:05-03:30",
        ),
        (audiomoth("00:05:54 01/01/1970 (UTC)"), None),
        (guano("2012-03-29T03:58:01+04:00"), "2012-03-29T03:58:01+04:00"),
        (guano("2012-03-29T03:58:01.1234567Z"), "2012-03-29T03:58:01.123456+00:00"),
        (guano("2019-04-30 21:02:44+0100"), "2019-04-30T21:02:44+01:00"),
        (guano("2019-04-30 21:02:44-4:00"), "2019-04-30T21:02:44-04:00"),
        (guano("2019-04-30T21:02:44"), "2019-04-30T21:02:44"),
        (guano("2019-04-30T21:02:44", "TE: 10"), None),
        (guano("2019-04-30"), None),
        (wamd("2021-06-21 20:57:06-03:00\0"), "2021-06-21T20:57:06-03:00"),
        (wamd("2021-06-21 20:57:06", expansion=10), None),
        (bext("2020:12:3123.59.58"), "2020-12-31T23:59:58"),
        (bext("0000-00-0000:00:00"), None),
    ],
)
def test_metadata_before_or_after_the_samples(tmp_path, chunk, expected):
    odd = b"junk", b"odd"
    assert start(wav(tmp_path / "a.wav", [odd, chunk])) == expected
    assert start(wav(tmp_path / "a.wav", after=[odd, chunk])) == expected
    assert start(wav(tmp_path / "a.wav", after=[odd, chunk], pad=b"")) == expected


def test_what_ffmpeg_writes_or_carries_over(tmp_path):
    source = tmp_path / "a.wav"
    noise = np.random.default_rng(0).normal(0, 0.1, 80_000)  # An MP4's tags follow its audio.
    comment = audiomoth("06:00:00 01/05/2024 (UTC+2)")
    long = with_chunks(saved(tmp_path / "long.wav", noise, 8000), [comment])
    for name in "a.flac", "a.m4a":
        assert start(ffmpeg("-i", long, tmp_path / name)) == "2024-05-01T06:00:00+02:00"
    comment = 'comment=opso_metadata{"recording_start_time": "2024-05-01T06:30:00+00:00"}'
    assert start(ffmpeg("-i", long, "-metadata", comment, source)) == "2024-05-01T06:30:00+00:00"
    tags = "-metadata origination_date=2023-07-09 -metadata origination_time=04:05:06"
    options = f"-map_metadata -1 -write_bext 1 -rf64 always {tags}".split()
    assert start(ffmpeg("-i", source, *options, tmp_path / "b.wav")) == "2023-07-09T04:05:06"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20240501_060000.WAV", "2024-05-01T06:00:00"),
        ("S4A20191_20240501_060000.wav", "2024-05-01T06:00:00"),
        ("ARIZONA-1_0+1_20161023$195550.wav", "2016-10-23T19:55:50"),
        ("2024-05-01 06.00.00.m4a", "2024-05-01T06:00:00"),
        ("20240404T060218-0330_REC.flac", "2024-04-04T06:02:18-03:30"),
        ("Unit_20240719_050000-0400.wav", "2024-07-19T05:00:00-04:00"),
        ("Unit_20240719_050000_-0400.wav", "2024-07-19T05:00:00-04:00"),
        ("Unit_20240719_090000_Z.wav", "2024-07-19T09:00:00+00:00"),
        ("20240719T090000+00.wav", "2024-07-19T09:00:00+00:00"),
        ("20240719T090000-04.wav", "2024-07-19T09:00:00-04:00"),
        ("20240719_090000_UTC.wav", "2024-07-19T09:00:00+00:00"),
        ("20240719_090000 UTC-4.wav", "2024-07-19T09:00:00-04:00"),
        ("20240719_090000_Zoo.wav", "2024-07-19T09:00:00"),
        ("20240719_090000-0000.wav", "2024-07-19T09:00:00"),
        ("20240719_090000-02.wav", "2024-07-19T09:00:00"),
        ("S20240815T091100.900000+1000_Rec.wav", "2024-08-15T09:11:00.900000+10:00"),
        ("S20240501T063000250+1000_Rec.wav", "2024-05-01T06:30:00.250000+10:00"),
        ("OWL_1_2024-05-01_T06-30-00.wav", "2024-05-01T06:30:00"),
        ("Wav0001_2024_05_01__06_30_00.wav", "2024-05-01T06:30:00"),
        ("2024-05-01-birdnet-06:30:00.wav", "2024-05-01T06:30:00"),
        ("1234.240501063000.wav", "2024-05-01T06:30:00"),
        ("GLIDER_240501_063000.wav", None),  # The day may come first.
        ("POND_20000101_000500.wav", None),
        ("20240404T060218Z.wav", "2024-04-04T06:02:18+00:00"),
        ("5E0BE100.WAV", "2020-01-01T00:00:00+00:00"),
        ("20240501_060000T.WAV", None),
        ("20241301_060000.wav", None),
        ("01-05-2024_060000.wav", None),
        ("51234567.wav", None),
    ],
)
def test_names(name, expected):
    assert start(name) == expected


def test_a_name_gets_its_zone_from_the_metadata_and_a_contradiction_is_told(tmp_path, caplog):
    comment = [audiomoth("06:00:00 01/05/2024 (UTC+2)")]
    names = "20240501_060000.WAV", "20240501_040000.WAV", "20240501_061000.WAV"
    starts = {name: Clock().start_of(wav(tmp_path / name, comment)) for name in names}
    assert {one.time.isoformat() for one in starts.values()} == {"2024-05-01T06:00:00+02:00"}
    describe_starts(starts)
    assert caplog.messages[-1].endswith("give --time_pattern: 20240501_061000.WAV")
    exported = wav(tmp_path / "20240501_060000.wav", [bext("2025-01-0112:00:00")])
    assert start(exported) == "2024-05-01T06:00:00"


def test_patterns():
    assert (
        start("/a/67.240501063000.wav", pattern=TimePattern(".%y%m%d%H%M%S."))
        == "2024-05-01T06:30:00"
    )
    assert (
        start("/01May2024/mic2 0630.wav", pattern=TimePattern("%d%b%Y/* %H%M"))
        == "2024-05-01T06:30:00"
    )
    assert start("20000501_0600.wav", pattern=TimePattern("%Y%m%d_%H%M")) == "2000-05-01T06:00:00"
    assert start("20240501_060000.wav", pattern=TimePattern("%d%m%Y_%H%M")) is None
    for text in "%H%M", "%Y%m%d", "%Y%m%d%H%Q", "%Y%m%d%H%d":
        with pytest.raises(UserError, match="give the year"):
            TimePattern(text)


def test_a_zone_is_never_assumed():
    berlin, name = time_zone("Europe/Berlin"), "20240501_230000.wav"
    with pytest.raises(UserError, match="--recorder_zone"):
        start(name, shown_zone=berlin)
    zones = {"recorder_zone": time_zone("utc-3:30"), "shown_zone": berlin}
    assert start(name, **zones) == "2024-05-02T04:30:00+02:00"
    assert start("20240501T230000Z.wav", **zones) == "2024-05-02T01:00:00+02:00"
    assert start("20241027_023000.wav", recorder_zone=berlin) is None  # It came twice.
    spring = datetime(2024, 3, 31, 1, 59, tzinfo=berlin)
    assert Detected("a", None, 99, 1, [], start=spring).at(61.5) == "2024-03-31T03:00:01.500+02:00"
    for text in "", "CET", "UTC+99", "Europe/Atlantis", "../x":
        with pytest.raises(UserError, match="no time zone"):
            time_zone(text)


def test_damaged_metadata_is_no_error(tmp_path):
    chunks = [guano("2012-03-29T03:58:01+04:00"), wamd("2021-06-21 20:57:06")]
    whole = with_chunks(saved(tmp_path / "a.wav", np.zeros(4), 8000), after=chunks).read_bytes()
    random, found = np.random.default_rng(0), set()
    for _ in range(300):
        content = np.frombuffer(whole, np.uint8).copy()
        content[random.integers(len(whole), size=2)] = random.integers(256, size=2)
        (tmp_path / "a.wav").write_bytes(content[: random.integers(2 * len(whole))])
        found.add(start(tmp_path / "a.wav"))
    assert {None, "2012-03-29T03:58:01+04:00", "2021-06-21T20:57:06"} <= found
