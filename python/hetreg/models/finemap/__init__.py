"""Fine-mapping of a quantile: which independent signals there are, and which columns may cause each."""
