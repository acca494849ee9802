"""A run or a calibration as one page, with its figures and a verdict."""
