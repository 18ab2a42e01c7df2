"""Demonstrations as data: read from CSV or JSON Lines, fitted to spaces, stored, and written out again."""
