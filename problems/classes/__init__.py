"""The parts of a classifier: its options, its raters, its calibration, and ways to decide."""
