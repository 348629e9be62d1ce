"""Refits: stability, cross-validation and many responses."""
