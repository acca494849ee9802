"""Run the conformance suite: `python check_relay_shutter.py COM7`. It opens the shutter."""

import sys

from relay_shutter import RelaySettings, RelayShutter

from labctl_drivers.clock import WallClock
from labctl_drivers.conformance import check_device

check_device(RelayShutter(RelaySettings(address=sys.argv[1]), WallClock()))
print("RelayShutter conforms")
