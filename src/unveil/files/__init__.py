"""Atomic writes, typed configs, format versions and errors."""
