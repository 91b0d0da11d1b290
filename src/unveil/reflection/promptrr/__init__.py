"""PromptRR's networks (Wang et al. 2024). Images are B×3×H×W sRGB in 0–1; features are B×H×W×C."""
