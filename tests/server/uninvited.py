"""Leaves a file if anything imports it, which nothing should."""

from pathlib import Path

Path("uninvited").touch()
