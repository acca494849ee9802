"""Where labctl keeps calibrations and downloads."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    return Path(os.environ.get("LABCTL_HOME") or platformdirs.user_data_dir("labctl", appauthor=False))
