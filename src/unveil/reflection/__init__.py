"""Reflection removal: the remover that photographers run, and PromptRR behind it."""
