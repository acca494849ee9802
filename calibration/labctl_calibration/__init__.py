"""Measuring, fitting and storing what a bench does to light."""
