"""The steps of a calibration. Each has `measure`, which touches the bench, and `fit`, which does not."""
