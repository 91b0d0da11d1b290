# The reflection remover's tests in the base install, without PyTorch. .ci/ runs the whole suite on Linux.
name: Base tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
          cache: pip
      # The tests build their stub models with onnx.
      - run: python -m pip install ".[video]" hypothesis onnx pytest
      - run: python -m pytest tests/files tests/images tests/reflection/inference
