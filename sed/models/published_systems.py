"""Each published system's settings, with its authors' decoding, and the names of its classes."""

from typing import Any, NamedTuple


class PublishedSystem(NamedTuple):
    settings: dict[str, Any]
    """Keys of `System` and `Decoding`."""
    classes: tuple[str, ...]
    """No checkpoint holds these."""
    network: str = "student"
    """The one that its authors use, of a file that holds two."""
    selected_on: str | None = None
    """The reported set, if its code selects the checkpoint there."""


DESED = (
    *("Alarm_bell_ringing", "Blender", "Cat", "Dishes", "Dog", "Electric_shaver_toothbrush"),
    *("Frying", "Running_water", "Speech", "Vacuum_cleaner"),
)
URBAN_SED = (
    *("air_conditioner", "car_horn", "children_playing", "dog_bark", "drilling", "engine_idling"),
    *("gun_shot", "jackhammer", "siren", "street_music"),
)
LONG_SOUNDS = ("Blender", "Electric_shaver_toothbrush", "Frying", "Running_water", "Vacuum_cleaner")

CRNN = {
    "method": "CRNN",
    "hop_seconds": 0.016,
    "frame_seconds": 0.064,
    "front_end": "dcase2023",
    "encoder": "crnn",
    "norm_eps": 1e-3,
    "encoder_dropout": 0.5,
    "context": "gru",
    "width": 256,
    "dropout": 0.5,
    "frame_head": "attention",
    "median_seconds": ["0.448"],
}
ATST_SED = CRNN | {
    "method": "ATST-SED",
    "encoder": "atst_frame",
    "downsampling": "average",
    "branch": "crnn",
    "branch_width": 128,
    "context_gating": True,
    "median_seconds": ["0.384", "Blender=1.28", "Cat=0.448", "Dishes=0.256", "Dog=0.448"],
}
MAT_SED = {
    "method": "MAT-SED",
    "encoder": "passt",
    "frame_seconds": 0.01,
    "local_seconds": 5.12,
    "halve_uncovered": True,
    "context_layers": 3,
    "width": 768,
    "heads": 12,
    "feed_forward": 768,
    "temperature": 0.5,
    "weak_masking": True,
    "median_seconds": ["0.32", *(f"{label}=1.28" for label in LONG_SOUNDS)],
}
PMAM = MAT_SED | {
    "method": "PMAM",
    "pooling": "attention",
    "tag_pooling": "attention",
    "branch": "pmam_cnn",
    "branch_gain": 0.5,
    "context_gating": True,
    "norm_eps": 1e-3,
    "encoder_dropout": 0.5,
    "width": 384,
    "feed_forward": 384,
}
SEDT = {
    "method": "SEDT",
    "sample_rate": 44100,
    "hop_seconds": 0.02,
    "frame_seconds": 0.3125,
    "front_end": "sedt",
    "encoder": "resnet50",
    "context": "transformer",
    "context_layers": 3,
    "width": 256,
    "heads": 8,
    "feed_forward": 2048,
    "dropout": 0.1,
    "frame_head": "none",
    "decoder": "sedt",
    "num_queries": 10,
    "output": "events",
    "tag_gate": 0.5,
    "min_seconds": 0.2,
}
SYSTEMS = {
    "jitter": PublishedSystem(MAT_SED | {"method": "JiTTER"}, DESED, selected_on="validation"),
    "mat_sed": PublishedSystem(MAT_SED, DESED, selected_on="validation"),
    "pmam": PublishedSystem(PMAM, DESED, selected_on="validation"),
    "crnn": PublishedSystem(CRNN, DESED),
    "atst_sed": PublishedSystem(ATST_SED, DESED, network="teacher"),
    "sedt": PublishedSystem(SEDT, URBAN_SED),
}
