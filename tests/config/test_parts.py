"""The registry, and the layers of the package."""

import ast
import runpy
import subprocess
import sys

import pytest
from support import ROOT

from sed.config.fields import keys_of
from sed.config.parts import built_in, part_class
from sed.config.resolution import package_keys

# A module may import from the rows below its own, and from what is named beside it here.
LAYERS = [
    {"__init__", "__main__", "cli"},
    {"experiment", "monitoring"},
    {"training", "reporting", "loading"},
    {"objectives"},
    {"models", "data"},
    {"runtime", "preparation"},
    {"scoring"},
    {"labels"},
    {"formats", "download"},
    {"config", "annotations", "events", "progress", "program"},
    {"cache", "intervals"},
    {"files"},
    {"errors"},
]
BESIDE = {
    "__main__": {"cli"},
    "annotations": {"events"},
}
FIRST_WITHOUT_TORCH = 5


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down_the_layers():
    row = {name: number for number, names in enumerate(LAYERS) for name in names}
    assert {path.stem for path in (ROOT / "sed").glob("[!.]*")} - {"py", "__pycache__"} <= {*row}
    faults = []
    for path in (ROOT / "sed").rglob("*.py"):
        own = path.relative_to(ROOT / "sed").parts[0].removesuffix(".py")
        for name in imports_of(path):
            package, other = [*name.split("."), ""][:2]
            if package == "sed" and other in row and other not in {own, *BESIDE.get(own, ())}:
                # The loop is handed its objectives, and knows none but their base class.
                is_named = (own, other) == ("training", "objectives") and ".base." not in name
                wrong = row[other] <= row[own] or is_named
            else:
                wrong = package == "torch" and (
                    row[own] >= FIRST_WITHOUT_TORCH or own in ("reporting", "monitoring")
                )
            faults += [f"{path.relative_to(ROOT)} imports {name}"] * wrong
    assert faults == []


@pytest.mark.parametrize("outline", built_in(), ids=lambda part: f"{part.kind} {part.name}")
def test_a_declaration_read_without_its_code_is_the_classs_own(outline):
    part = part_class(outline.name, outline.kind)
    assert (part.kind, part.name, part.defaults) == (outline.kind, outline.name, outline.defaults)
    assert keys_of(part.Options) == keys_of(outline.Options)
    # Keys are flat, so parts that share one must mean the same by it.
    assert all(package_keys()[key.name] == key for key in keys_of(part.Options))


def test_help_explains_every_key_without_torch():
    code = (
        "import sys; sys.modules['torch'] = None\n"
        "from sed.cli.main import run_command; run_command(['train', '--help'])"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert [key for key in package_keys() if f"--{key} " not in shown.stdout] == []


def test_the_reference_of_settings_is_the_codes():
    script = runpy.run_path(str(ROOT / "tools/settings_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run tools/settings_reference.py"
