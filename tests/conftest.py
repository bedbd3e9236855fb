from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def real_labels():
    """The corpora's own label files, which the repository does not carry."""
    folder = ROOT.parent / "shared" / "labels"
    if not folder.is_dir():
        pytest.skip(f"the corpora's label files are not in {folder}")
    return folder
