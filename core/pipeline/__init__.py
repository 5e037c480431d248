"""From run specifications and trials to stored runs."""
