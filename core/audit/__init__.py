"""Dataset auditing: label issues, duplicate images and their corrections."""
