"""Write docs/settings.md from the keys that the code declares."""

from pathlib import Path

from sed.config import ALL_GROUPS
from sed.config.files import flow
from sed.config.resolution import described, sections

PAGE = Path(__file__).resolve().parents[1] / "docs" / "settings.md"
OPENING = """# Settings

Every key of a config file, which is also an option of `--train_args`. The decoding keys also go in
`--decode_args`. Times are in seconds. [Recipes](recipes.md#presets-and-settings) says how files and
options combine. `python tools/settings_reference.py` writes this page from the code.
"""


def page() -> str:
    lines = [OPENING]
    for title, keys in sections(ALL_GROUPS, {}):
        lines += [f"## {title}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        for key in keys:
            meaning = described(key).replace("|", "\\|")
            lines.append(f"| `{key.name}` | `{flow(key.default)}` | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
