# A target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
CPU_TORCH ?= torch==2.13.0+cpu
CPU_INDEX ?= https://download.pytorch.org/whl/cpu

.PHONY: demo test lint gpu-check image-check

demo: $(VENV)/.installed
	$(BIN)/sagehop train demo

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m 'not slow'

# This alone installs nothing: it uses the Python that is there. CORA is a folder with Cora/raw.
gpu-check:
	$(PYTHON) -m sagehop gpu-check --tests tests/gpu --out '$(or $(OUT),.)' $(if $(CORA),--data-root '$(CORA)') $(FLAGS)

# Builds an image with buildah, and trains in it. See docker/check-image.
image-check:
	docker/check-image $(or $(TARGET),cpu) $(FLAGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff check --preview --select PLC2701 .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# On Linux plain `torch` brings gigabytes of CUDA. With no GPU, ask for the CPU build: from pip's
# own sources if they have it, else from PyTorch's.
$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		$(PIP) '$(CPU_TORCH)' 2>/dev/null || $(PIP) --index-url '$(CPU_INDEX)' torch; \
	fi
	touch $@

$(VENV)/.installed: $(VENV)/.torch pyproject.toml
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(PIP) --editable '.[$*]'
	touch $@
