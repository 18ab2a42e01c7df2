"""Deployments, their history and their logged decisions."""
