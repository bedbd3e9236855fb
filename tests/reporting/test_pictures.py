"""The pictures of `detect --plot` and of `summarise --plot`."""

import io

import numpy as np
import pandas as pd
import soundfile
from matplotlib.image import imread

from sed.formats.detections import Detected, Detection
from sed.monitoring.heat_map import heat_map
from sed.reporting.spectrograms import write_pictures


def test_the_pictures_are_of_this_run_and_of_the_whole_events(tmp_path):
    soundfile.write(path := tmp_path / "a[1].wav", np.random.default_rng(0).random(20_000), 200)
    (plots := tmp_path / "plots").mkdir()
    (plots / "a[1].wav.notes.png").touch()

    def drawn(onset, offset):
        found = Detected(path.name, path, 100, 100, [Detection(onset, offset, "hum", 0.5)])
        write_pictures(found, plots / path.name)
        return sorted(file.name.removeprefix("a[1].wav.") for file in plots.iterdir())

    assert drawn(10, 75) == ["0s.png", "30s.png", "60s.png", "notes.png"]
    assert drawn(40, 40.02) == ["39s.png", "notes.png"]  # A short event gets a short page.


def picture(site, rare_rate):
    rows = [(site, hour, "cicada", 600.0) for hour in range(24)]
    rows += [(site, hour, "owl", rare_rate * (hour % 2)) for hour in range(24)]
    table = pd.DataFrame(rows, columns=["site", "hour_of_day", "event_label", "count"])
    table = table.assign(count_per_hour=table["count"], time_zone="UTC")
    return imread(io.BytesIO(heat_map(table, "hour_of_day", "png")))[..., :3]


def test_a_rare_class_is_as_dark_as_a_common_one_and_sites_are_told_apart():
    site = "the northern shore of the lake, recorder "
    first, rare = picture(site + "\U00020000", 500), picture(site + "\U00020000", 1)
    dark = [(one.mean(axis=2) < 0.3).mean() for one in (first, rare)]
    assert abs(dark[0] - dark[1]) < 0.01 < dark[1]
    assert (picture(site + "\U00020001", 500) != first).any()
