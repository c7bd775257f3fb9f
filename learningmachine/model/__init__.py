"""A model and its parts: the plan, the processor of rows, predictions, scores and calibration."""
