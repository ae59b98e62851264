PYTHON ?= python3
BIN := .venv/bin

# Installing takes half as long when Python compiles, and keeps, only the modules that get imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test browser

demo: .venv/installed
	$(BIN)/python launch.py --experiment keyword_classifier

# The tests' models are tiny, so compiling them fast matters more than running them fast.
test: .venv/installed browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	XLA_FLAGS=--xla_backend_optimization_level=0 $(BIN)/pytest -n 2 --dist loadfile

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@

# The report tests drive Chromium: the one on PATH, else Debian's, else Playwright's own.
browser: .venv/installed
	@command -v chromium >/dev/null \
	|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium; } \
	|| $(BIN)/playwright install chromium
