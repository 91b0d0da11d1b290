"""Pretrained feature networks, shared by models, losses and metrics."""
