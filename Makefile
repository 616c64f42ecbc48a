PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test gpu-check lint smoke lock

demo: .venv/installed
	$(BIN)/intfedsv run

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

# The CUDA tests, and evaluation's speed on two models that train on digits which come with a
# dependency, so that nothing is downloaded.
gpu-check: .venv/installed-dev
	$(BIN)/python -c "from intfedsv.tasks.devices import resolve_device as r; print(r('cuda'))"
	$(BIN)/pytest -k cuda tests/server/evaluation tests/tasks/test_devices.py tests/server/test_cuda.py
	$(BIN)/python benchmarks/evaluation/speed.py --device cuda lenet-5k resnet-5k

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
