PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint benchmark programs

demo: .venv/base.stamp
	$(BIN)/python examples/remove_reflection.py demo

# Each worker takes whole files in collection order, and gives PyTorch and NumPy one thread.
test: .venv/dev.stamp programs
	MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Options go in ARGS: make benchmark ARGS="--feature jpeg nlos --repeats 3"
benchmark: .venv/dev.stamp programs
	@$(BIN)/python benchmarks/speed.py $(ARGS)

# The page, capture and metadata tests need a browser, a virtual screen and ExifTool, and skip without them.
programs:
	@if command -v chromium >/dev/null && command -v Xvfb >/dev/null && command -v exiftool >/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y chromium xvfb libimage-exiftool-perl >/dev/null; \
	else echo "Install Chromium, Xvfb and ExifTool to run every test."; fi

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/base.stamp: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev.stamp: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable ".[torch,video,dev]"
	touch $@
