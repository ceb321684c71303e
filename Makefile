PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install quickstart test test-slow test-gpu seaweedfs lint docs bench

install: $(INSTALLED)

$(INSTALLED): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test,lint]'
	touch $@

quickstart: $(INSTALLED)
	$(BIN)/rllib train -f experiments/quickstart.yaml --storage-path results

test: $(INSTALLED)
	$(BIN)/pytest -q -m 'not slow and not gpu' -n 2 --dist loadfile

test-slow: $(INSTALLED)
	$(BIN)/pytest -q -m slow -n 2 --dist loadfile

test-gpu: $(INSTALLED)
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no CUDA device.')"
	$(BIN)/pytest -q -m gpu

# A real S3 server. Without it, the slow tests on several hosts are skipped.
seaweedfs: .venv/seaweedfs/bin/weed

.venv/seaweedfs/bin/weed: | $(INSTALLED)
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/seaweedfs --channel conda-forge seaweedfs

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python docs/write_settings.py
	$(BIN)/python tests/brought.py

bench: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/td3_speed.py
	$(BIN)/python benchmarks/rollout_speed.py
	$(BIN)/python benchmarks/replay_memory.py
	$(BIN)/python benchmarks/grid_speed.py
	$(BIN)/python benchmarks/social_speed.py
	$(BIN)/python benchmarks/social_memory.py
	$(BIN)/python benchmarks/maml_speed.py
	$(BIN)/python benchmarks/merl_speed.py
	$(BIN)/python benchmarks/frame_memory.py
	$(BIN)/python benchmarks/report_size.py
	$(BIN)/python benchmarks/command_overhead.py
	$(BIN)/python benchmarks/ppo_race.py
