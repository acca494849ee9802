"""The software that made a result."""

import platform
from importlib.metadata import version

DISTRIBUTION = "optical-labctl"


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "opencv-python-headless")}
    return {"labctl": version(DISTRIBUTION), "python": platform.python_version(), **libraries}
