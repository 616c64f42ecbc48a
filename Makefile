PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint smoke lock

demo: .venv/installed
	$(BIN)/intfedsv run

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

smoke:
	docker/smoke-test.sh

# Pins what .venv holds. PyTorch's build tag and CUDA libraries are left out, so that the same
# pins serve as constraints for the CPU and the CUDA build.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+[a-z0-9.]*$$//' \
		| grep -v -i -E '^(nvidia-|cuda-|triton)' > requirements.lock

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev,paper,cluster]'
	touch .venv/installed $@
