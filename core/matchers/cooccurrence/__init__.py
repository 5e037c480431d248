"""Matchers that learn the co-occurrence of visual words across cameras."""
