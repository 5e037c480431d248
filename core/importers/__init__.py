"""Import of distance, rank and feature files that other programs wrote."""
