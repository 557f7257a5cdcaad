PYTHON ?= python3
PIP = -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo demo-local test test-install lint format bench

demo: .venv-demo/ready
	.venv-demo/bin/ihbench demo --output-dir runs/demo --overwrite

demo-local: .venv/ready
	.venv/bin/ihbench run --config local-cpu --judge-config judge-local --dataset sample \
		--output-dir runs/demo-local

test: lint
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist worksteal

test-install:
	PYTHON=$(PYTHON) tests/check_install.sh

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

format: .venv/ready
	.venv/bin/ruff check --fix .
	.venv/bin/ruff format .

bench: .venv/ready
	.venv/bin/python -m bench

.venv-demo/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python $(PIP) --editable .
	touch $@

# torch goes in first, so that nothing else gets to choose its build.
.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) torch
	.venv/bin/python $(PIP) --editable '.[dev]'
	touch $@
