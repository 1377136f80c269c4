PYTHON ?= python3
BIN := .venv/bin
UV := uv==0.14.0
# The tests read Qwen's vocabulary and chat templates from these. They stay off the path: verl imports any trl on it.
QWEN_FILES := qwen-agent==0.0.34 trl==1.21.0

# The models are tiny, so two processes of one thread beat one of two.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadscope --no-loadscope-reorder

.PHONY: install quickstart test test-long test-learning test-vllm test-gpu lint lock

install: .venv/.installed

quickstart: install
	$(BIN)/python -m recipe.taco.quickstart $(ARGS)

test: install
	$(PYTEST) -m "not long" $(ARGS)

test-long: install test-gpu test-vllm
	$(PYTEST) -m "long and not learning" $(ARGS)

test-learning: install
	$(PYTEST) -m learning $(ARGS)

test-vllm: .venv-vllm/.installed
	tests/loopback-only .venv-vllm/bin/python -m pytest tests_vllm $(ARGS)

# It installs nothing, so it also runs in a verl image with no network.
test-gpu:
	$(if $(wildcard .venv/.installed),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_update $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --extra embodied --universal --python-version 3.10 \
		--no-header --no-annotate --quiet --output-file requirements.lock

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 10) <= sys.version_info < (3, 13) else "verl needs Python 3.10 to 3.12. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(UV)

.venv/.installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement requirements.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --target .venv/qwen-files $(QWEN_FILES)
	touch $@

# vLLM and what its imports need, in front of .venv's packages: the tests then meet the same torch, verl and plugin.
.venv-vllm/.installed: tests_vllm/requirements.txt .venv/.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-vllm
	$(BIN)/uv pip install --quiet --python .venv-vllm/bin/python --no-deps --requirement $<
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo .venv-vllm/lib/*/site-packages)/project.pth"
	touch $@
