"""The code that the speed benchmarks share. docs/speed.md describes the method."""
