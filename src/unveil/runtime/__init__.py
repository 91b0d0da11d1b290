"""ONNX Runtime sessions, and tracing from PyTorch to ONNX. Only `tracing` imports PyTorch."""
