"""Answering queries to policies. `inference.py` takes one from its policy's name to its answer."""
