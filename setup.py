"""The metadata is in pyproject.toml. This adds what `sed-recipes new` copies to the wheel."""

import shutil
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


setup(cmdclass={"build_py": BuildWithTemplate})
