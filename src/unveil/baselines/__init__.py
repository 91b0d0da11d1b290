"""Image-to-image networks that either job trains in place of its own: the papers' baselines, or a user's."""
