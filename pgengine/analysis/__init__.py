"""Gradient analysis, and the exact solvers that it measures against."""
