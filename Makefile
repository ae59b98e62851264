PYTHON ?= python3
BIN := .venv/bin

# Installing takes half as long when Python compiles, and keeps, only the modules that get imported.
unexport PYTHONDONTWRITEBYTECODE

# The tests' models are tiny, so compiling them fast matters more than running them fast.
# Workers often wait for a browser or a server, so three share two cores, and no thread should spin.
TESTS := XLA_FLAGS=--xla_backend_optimization_level=0 JAX_TRACEBACK_IN_LOCATIONS_LIMIT=0 \
    OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive %/bin/pytest -n 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo lint test test-quick test-versions test-lowest test-newest bench bench-device check-install browser office

# The built-in paragraphs have labels. Here they only score the groups, as if you had none.
demo: .venv/installed
	$(BIN)/python launch.py --experiment classifier --truth-column label --out runs/demo
	@echo
	@echo "To name the groups and label texts in your browser, run:"
	@echo "    $(BIN)/python launch.py --review runs/demo"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

test: .venv/installed
	$(MAKE) --jobs 2 lint browser office
	$(subst %,.venv,$(TESTS))

test-quick: .venv/installed
	$(subst %,.venv,$(TESTS)) -m "not slow"

test-versions: test-lowest test-newest

# The lowest that requirements.txt admits are Colab's JAX and Flax. The newest need a newer Python.
PYTHON_lowest ?= 3.11
PYTHON_newest ?= 3.13
RESOLUTION_lowest := lowest-direct
RESOLUTION_newest := highest
test-lowest test-newest: test-%: .venv/installed browser office
	$(BIN)/uv venv --quiet --clear --seed --python $(PYTHON_$*) .venv-$*
	$(BIN)/uv pip install --quiet --python .venv-$* --resolution $(RESOLUTION_$*) -r requirements.txt
	$(BIN)/uv pip install --quiet --python .venv-$* --editable ".[dev]"
	.venv-$*/bin/wordlab --doctor
	$(subst %,.venv-$*,$(TESTS))

check-install: .venv/installed
	$(BIN)/python -m benchmarks.install

# Every comparison with a peer, one after the other. It takes some hours, on a quiet machine.
bench: .venv/installed
	$(BIN)/pip install --quiet --requirement benchmarks/requirements.txt
	set -e; for words in classifier keywords "keywords speed" text_classifier tagger word2vec subwords doc2vec transformer_step \
	    lstm_step "bert parity" "bert export" "bert memory" "bert heads" "bert multilingual" sentence_vectors start \
	    "decoders parity" "decoders export" "decoders perplexity" "decoders speed" "lora step" "lora ptb" \
	    class_names shares subjects export \
	    ulmfit "label_spreading agreement speed" \
	    corpus "streaming memory" "streaming workers" "review groups" "review rounds" "review speed" "review page" \
	    dqn minatar remat sharding "loop overhead" "loop members"; \
	do echo "== $$words"; $(BIN)/python -m benchmarks.$$words; done

# Every experiment on the best device at hand. For a GPU, first: .venv/bin/pip install -e ".[cuda13]"
bench-device: .venv/installed
	$(BIN)/python -m benchmarks.device

# uv installs four times as fast as pip, but does not read pip's settings, such as a mirror's address.
# Debian 12's pip cannot build seqeval in the old way, which it tries unless told.
.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --editable ".[dev]" \
	|| $(BIN)/pip install --quiet --use-pep517 --no-compile --editable ".[dev]"
	touch $@

# The tests of pages drive Chromium: Debian's headless shell, which is lighter, else the one on PATH, else Playwright's.
browser: .venv/installed
	@command -v chromium-headless-shell >/dev/null \
	|| { [ "$$(id -u)" = 0 ] && apt-get update -qq \
	     && apt-get install -y -qq --no-install-recommends chromium-headless-shell fonts-liberation; } \
	|| command -v chromium >/dev/null \
	|| $(BIN)/playwright install chromium

# One test has LibreOffice save a workbook. It is skipped where that cannot be installed.
# apt installs one thing at a time, so this follows the browser.
office: browser
	@command -v soffice >/dev/null \
	|| { [ "$$(id -u)" = 0 ] && apt-get update -qq \
	     && apt-get install -y -qq --no-install-recommends libreoffice-calc-nogui; } \
	|| echo "LibreOffice is not installed, so its test will be skipped."
