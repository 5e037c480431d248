"""Image descriptors: pure functions from images to arrays."""
