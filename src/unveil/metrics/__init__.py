"""Scores and the HTML report."""
