"""Policies in the forms that other programs read, and files that come from elsewhere."""
