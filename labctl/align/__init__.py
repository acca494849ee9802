"""Test patterns on the panels and a live view of the cameras, with no calibration."""
