"""The compiled inner loops.

Kernels check no bounds and allocate nothing: callers check sizes, and pass the arrays that results go into.
"""
