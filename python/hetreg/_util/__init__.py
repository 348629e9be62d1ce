"""Atomic files, threads, the memory guard and array types."""
