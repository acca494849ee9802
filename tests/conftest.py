import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def labctl_home(tmp_path_factory):
    """Keep calibrations and caches out of the user's own store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABCTL_HOME", str(tmp_path_factory.mktemp("home")))
        yield Path(os.environ["LABCTL_HOME"])


@pytest.fixture(scope="session")
def real_data():
    """Other people's data, which the repository does not hold."""
    folder = Path(os.environ.get("LABCTL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set LABCTL_TEST_DATA to a folder with the public data sets (see CONTRIBUTING.md)")
    return folder
