"""Training PromptRR: its presets, losses, three stages and validation."""
