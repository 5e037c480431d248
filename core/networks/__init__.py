"""Neural network inference on images, with cached features."""
