"""Drivers for valve drives, sources, shutters and power meters."""
