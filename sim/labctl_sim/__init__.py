"""Optical physics, simulated devices and instrument emulators."""
