"""Actors and critics behind one interface, on the kernels or on torch."""
