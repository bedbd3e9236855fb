"""Config files."""

from pathlib import Path

PHASES = ("warmup", "pretrain", "adapt", "finetune", "train")


def phases_of(preset: Path) -> list[str]:
    return [phase for phase in PHASES if (preset / f"{phase}.yaml").exists()]
