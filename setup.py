"""The metadata is in pyproject.toml. This picks the dependencies, and bundles what `new` copies."""

import os
import shutil
import tomllib
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithTemplate(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        # The links in the template are left out: a wheel cannot hold them, and `new` makes them.
        for folder in "egs/TEMPLATE", "egs/conf", "utils":
            for source in Path(folder).rglob("*"):
                if source.is_file() and not source.is_symlink() and source.suffix != ".pyc":
                    target = Path(self.build_lib, "sed", "bundled", source)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(source, target)


def dependencies() -> list[str]:
    """An extra can only add, so the light install is asked for through the environment."""
    groups = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["dependency-groups"]
    return groups["light"] + ([] if os.environ.get("SED_LIGHT") == "1" else groups["training"])


setup(cmdclass={"build_py": BuildWithTemplate}, install_requires=dependencies())
