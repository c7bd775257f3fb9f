"""Reports: the evidence that a run stores, the pages drawn from it, and model comparisons."""
