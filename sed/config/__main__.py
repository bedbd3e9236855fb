"""`python -m sed.config PRESET_FOLDER` prints the preset's phases, for the recipes' scripts."""

import sys
from pathlib import Path

from sed.config.files import phases_of

print(*phases_of(Path(sys.argv[1])), sep="\n")
