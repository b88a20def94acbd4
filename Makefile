# PYTHON=python3.13 chooses the interpreter that .venv is made from.
# VENV=DIR uses an environment of your own as it is, and installs nothing.
# ARGS="..." is passed on by test, bench, peers, evidence and sanitize.
PYTHON = python3
VENV = .venv
RUN = PYTHONPATH=tools:conformance/tests $(VENV)/bin/python -m

ifeq ($(VENV),.venv)
DEV = .venv/has-dev
PEERS = .venv/has-peers
endif

.PHONY: conformance test lint install install-peers site serve bench peers evidence record clean
.PHONY: sanitize suite-speed
.NOTPARALLEL:

# Verdicts in reports/results, coverage in reports/coverage.json, and the site in site/.
conformance: install
	$(RUN) pipeline

# A test that needs PyTorch, JAX, ONNX Runtime or Chromium is skipped without it, and says so.
test: conformance
	$(RUN) pytest -q -n auto --maxprocesses 8 --dist loadfile -rfEs $(ARGS)

lint: install
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(VENV)/bin/lint-imports

# From the reports that are there, without a new run.
site: install
	$(RUN) sitegen
	$(RUN) mkdocs build --strict

serve: install
	$(RUN) sitegen
	$(RUN) mkdocs serve

suite-speed: install
	$(RUN) suite_speed

bench peers: install-peers
	$(RUN) $@ $(ARGS)

evidence: install-peers
	$(RUN) evidence $(ARGS)
	$(RUN) mutation

# The emulated CUDA kernels under ASan and UBSan, and compute-sanitizer if there is a GPU.
sanitize: install
	$(RUN) sanitize $(ARGS)

# Updates the committed reports and docs/coverage-summary.md.
record: install
	$(RUN) pipeline.record

# Keeps .venv and the recorded reports.
clean:
	rm -rf site docs/generated build dist
	rm -rf .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	rm -rf $(filter-out reports/recorded,$(wildcard reports/*))
	find impl conformance tools -name __pycache__ -prune -exec rm -rf {} +

install: $(DEV)
install-peers: $(PEERS)

# Another interpreter, or a checkout that has moved, gets a new environment.
MADE_BY := .venv/made-by-$(firstword $(shell { $(PYTHON) -VV; pwd; } | cksum))
$(MADE_BY):
	$(PYTHON) -c 'import sys; sys.exit("needs Python 3.11 or newer: set PYTHON" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv --clear .venv
	touch $@

.venv/has-dev: $(MADE_BY) pyproject.toml constraints.txt
	$(RUN) pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# PyTorch's CUDA build pins NVIDIA's packages itself.
.venv/has-peers: .venv/has-dev
	grep -Ev '^(cuda|nvidia)-' constraints.txt > .venv/constraints.txt
	$(RUN) pip install --quiet --constraint .venv/constraints.txt --editable '.[dev,peers]'
	touch $@
