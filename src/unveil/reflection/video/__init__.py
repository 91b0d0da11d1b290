"""Reflection removal for video files, with PyAV and OpenCV. No PyTorch."""
