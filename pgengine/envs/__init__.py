"""Vectorised environments: compiled ones, and any other from Gymnasium's registry."""
