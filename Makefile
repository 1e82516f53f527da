PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
VERL := .venv/verl
# verl's trainer also needs the last three. Its own extra for them brings video codecs too.
VERL_PACKAGES := torch==2.13.0 verl==0.9.1 transformers==5.10.4 TransferQueue==0.1.11 cachetools pillow
NEMO_GYM_PYTHON ?= python3.13
# With 0 the tests run one after another.
TEST_PROCESSES ?= 2
PYTEST := $(BIN)/python -m pytest --numprocesses $(TEST_PROCESSES) --dist loadgroup --no-loadscope-reorder

.PHONY: demo test-quick test test-full test-openai2 test-old-fastapi test-languages test-verl test-slime test-kernelgym test-verifiers test-nemo-gym lint

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test-quick: $(INSTALLED)
	$(PYTEST) -m "not slow" $(PYTEST_ARGS)

test: $(INSTALLED)
	$(PYTEST) -m "not full" $(PYTEST_ARGS)

test-full: $(INSTALLED)
	$(PYTEST) $(PYTEST_ARGS)

test-openai2: $(INSTALLED)
	$(BIN)/pip install --quiet --upgrade --target .venv/openai2 "openai<3"
	PYTHONPATH=.venv/openai2 $(BIN)/python -m pytest tests/rollouts -m "not full"

# The oldest that the extra allows. vLLM keeps fastapi below 0.137.
test-old-fastapi: $(INSTALLED)
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/old-fastapi fastapi==0.133.0 starlette==1.6.0
	PYTHONPATH=$(abspath .venv/old-fastapi) $(BIN)/python -m pytest tests/serving -m "not full"

# Compiles every example for the H100, and runs the Triton ones in its interpreter. It needs nvcc, and no GPU.
test-languages: $(INSTALLED)
	$(PYTHON) -m venv .venv/languages
	.venv/languages/bin/pip install --quiet torch==2.13.0 triton hypothesis pytest pytest-xdist \
		--editable ".[cutlass,tilelang,cute-dsl]"
	.venv/languages/bin/python -m pytest tests/languages $(PYTEST_ARGS)

test-verl: $(VERL)/installed
	$(VERL)/bin/python -c "import verl"  # the tests would only skip
	HF_HUB_OFFLINE=1 $(VERL)/bin/python -m pytest tests/integrations/test_verl.py $(PYTEST_ARGS)

# Neither project is on PyPI, so these take the folders of checkouts. verl's environment has what they import.
test-slime: $(VERL)/installed
	PYTHONPATH=$(SLIME) $(VERL)/bin/python -c "import slime.rollout"  # the tests would only skip
	PYTHONPATH=$(SLIME) HF_HUB_OFFLINE=1 $(VERL)/bin/python -m pytest tests/integrations/test_slime.py $(PYTEST_ARGS)

test-kernelgym: $(VERL)/installed
	test -d "$(KERNELGYM)" -a -d "$(SLIME_KERNEL_AGENT)"  # the test would only skip
	$(VERL)/bin/python -m pytest tests/integrations/test_kernelgym.py $(PYTEST_ARGS)

test-verifiers: $(INSTALLED)
	$(PYTHON) -m venv .venv/verifiers
	.venv/verifiers/bin/pip install --quiet verifiers==0.4.0 pytest
	$(call client-test,verifiers)

test-nemo-gym: $(INSTALLED)
	$(NEMO_GYM_PYTHON) -m venv .venv/nemo_gym
	.venv/nemo_gym/bin/pip install --quiet nemo-gym==0.7.0 pytest
	$(call client-test,nemo_gym)

# The client has an environment of its own, and the server runs in ours.
client-test = AGENT_ENV_TEST_PYTHON=$(abspath $(BIN))/python .venv/$(1)/bin/python -m pytest --noconftest \
	tests/integrations/test_$(1).py $(PYTEST_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0 --editable ".[dev]"
	touch $@

# verl needs an older transformers than constraints.txt names.
$(VERL)/installed: pyproject.toml Makefile
	$(PYTHON) -m venv $(VERL)
	$(VERL)/bin/pip install --quiet $(VERL_PACKAGES) hypothesis pytest --editable ".[serve]"
	touch $@
