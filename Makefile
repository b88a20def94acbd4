# PYTHON=python3.13 chooses the interpreter that .venv is made from.
# VENV=DIR uses an environment of your own as it is. Only old-toolkits still installs.
# ARGS="..." is passed on by test, bench, peers, evidence, suite-speed, sanitize and gpu.
PYTHON ?= python3
VENV = .venv
RUN = PYTHONPATH=tools:impl:conformance:conformance/tests $(VENV)/bin/python -m
INSTALL = $(RUN) pip install --quiet

ifeq ($(VENV),.venv)
# CuPy is large, and of use only with a GPU.
BASE := .venv/has-conformance $(shell nvidia-smi -L >/dev/null 2>&1 && echo .venv/has-gpu)
DEV = .venv/has-dev
PEERS = .venv/has-peers
LIBRARIES = .venv/has-libraries
endif

.PHONY: conformance test lint install install-peers site serve bench peers evidence record clean
.PHONY: verify-evidence sanitize suite-speed gpu old-toolkits
.NOTPARALLEL:

# Verdicts in reports/results, coverage in reports/coverage.json, and the site in site/.
# OP=name takes only that op, reports in reports/ops, and builds no site.
OP =
conformance: $(BASE)
	$(RUN) pipeline $(OP:%=--op %)

# A test that needs PyTorch, JAX, ONNX Runtime or Chromium is skipped without it, and says so.
# The site is built again, with the suite's own coverage.
test: install conformance
	$(RUN) suite_coverage $(ARGS)
	$(MAKE) --no-print-directory site

lint: install
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(VENV)/bin/lint-imports

# From the reports that are there, without a new run.
site: $(BASE)
	$(RUN) sitegen
	$(RUN) mkdocs build --strict

serve: $(BASE)
	$(RUN) sitegen
	$(RUN) mkdocs serve

suite-speed: install
	$(RUN) suite_speed $(ARGS)

bench: install-peers
	$(RUN) bench $(ARGS)

peers: install-peers $(LIBRARIES)
	$(RUN) peers $(ARGS)

verify-evidence: install-peers
	$(RUN) evidence.verified

evidence: verify-evidence
	$(RUN) evidence $(ARGS)
	$(RUN) mutation

# The emulated CUDA kernels under ASan and UBSan.
sanitize: $(BASE)
	$(RUN) sanitize $(ARGS)

# The checks that need a GPU; STEP="..." chooses among them. It installs nothing, and where there is
# no .venv it runs on PYTHON.
GPU_PYTHON = $(if $(DEV),$(shell test -x .venv/bin/python && echo .venv/bin/python || echo $(PYTHON)),$(VENV)/bin/python)
gpu:
	PYTHONPATH="tools:impl:conformance$${PYTHONPATH:+:$$PYTHONPATH}" $(GPU_PYTHON) -m gpu $(STEP) $(ARGS)

# Compiles each kernel with each set of packages in tools/toolkits, in an environment of its own.
TOOLKITS = $(patsubst tools/toolkits/%.txt,.venv/toolkits/%/installed,$(wildcard tools/toolkits/*.txt))
old-toolkits: $(TOOLKITS)
	for folder in $(^D); do \
	  PYTHONPATH=impl:conformance $$folder/bin/python -m pytest -q -rfEs -k 'not test_compiled_code' \
	    impl/tests/test_cuda_compiled.py conformance/tests/test_triton_starter.py || exit; \
	done

# Updates the committed reports and docs/coverage-summary.md.
record: $(BASE)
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

# The dev extra includes the other two.
.venv/has-conformance .venv/has-gpu .venv/has-dev: .venv/has-%: $(MADE_BY) pyproject.toml constraints.txt
	$(INSTALL) --constraint constraints.txt --editable '.[$*]'
	touch $@ $(if $(filter dev,$*),$(BASE))

# The pins, less those of NVIDIA's packages.
.venv/constraints.txt: $(MADE_BY) constraints.txt
	grep -Ev '^(cuda|nvidia)-' constraints.txt > $@

# PyTorch's CUDA build pins NVIDIA's packages itself.
.venv/has-peers .venv/has-libraries: .venv/has-%: .venv/has-dev .venv/constraints.txt
	$(INSTALL) --constraint .venv/constraints.txt --editable '.[dev,$*]'
	touch $@

.venv/toolkits/%/installed: tools/toolkits/%.txt .venv/constraints.txt
	$(PYTHON) -m venv --clear --without-pip $(@D)
	.venv/bin/python -m pip --python $(@D) install --quiet --no-compile --constraint .venv/constraints.txt \
	  --requirement $< cuda-pathfinder filelock ml_dtypes platformdirs pytest
	touch $@
