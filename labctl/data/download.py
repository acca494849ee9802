"""Finds a public data set's files in LABCTL_DATA, or else downloads them once."""

import os
from pathlib import Path

from labctl.home import home
from labctl_drivers.errors import Refusal

TIMEOUT_S = 10


def local_folders(*subfolders: str) -> list[Path]:
    """The named subfolders of LABCTL_DATA, then the folder itself."""
    root = os.environ.get("LABCTL_DATA")
    return [Path(root, name).expanduser() for name in (*subfolders, "")] if root else []


def cache_folder(data_set: str) -> Path:
    return home() / "data" / data_set


def download(data_set: str, url: str, known_hash: str | None) -> Path:
    import pooch

    name = url.rpartition("/")[2]
    pooch.get_logger().setLevel("WARNING")
    try:
        downloader = pooch.HTTPDownloader(timeout=TIMEOUT_S)
        return Path(pooch.retrieve(url, known_hash, name, cache_folder(data_set), downloader=downloader))
    except (OSError, ValueError) as error:  # requests raises OSErrors, and pooch ValueError for a wrong hash
        cause = "its checksum is wrong" if not isinstance(error, OSError) else type(error).__name__
        raise Refusal(
            f"could not download {url} ({cause}). Fetch the files of {data_set} some other way, "
            "and set LABCTL_DATA to the folder that holds them."
        ) from error


def find_or_download(data_set: str, url: str) -> Path:
    """For a file whose content the caller verifies."""
    name = url.rpartition("/")[2]
    for folder in local_folders(data_set):
        if (folder / name).is_file():
            return folder / name
    return download(data_set, url, None)
