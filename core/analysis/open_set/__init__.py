"""Open-set identification: thresholds that accept or reject a top-1 candidate, and their error rates."""
