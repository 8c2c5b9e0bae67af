SHELL := /bin/bash
export UW_VENV ?= .venv
export UW_PINS ?= requirements/latest
ACTIVATE := . tools/env.sh &&
READY := $(UW_VENV)/ready
PYTHON ?= python3

.PHONY: setup demo test lint gpu graphs pins

setup: $(READY)

$(READY): setup.py $(UW_PINS).txt tools/setup.sh $(wildcard uw_enhance_msgs/msg/*.msg)
	tools/setup.sh
	touch $@

# INPUT and OUTPUT go through the environment, so a file's name is never read as shell code.
demo: override export UW_INPUT := $(value INPUT)
demo: override export UW_OUTPUT := $(or $(value OUTPUT),demo/demo.png)
demo: $(READY)
	$(ACTIVATE) python -m tools.demo --output="$$UW_OUTPUT" $${UW_INPUT:+--input="$$UW_INPUT"}

test: $(READY)
	$(ACTIVATE) python -m pytest $(TESTS)

lint: $(READY)
	$(ACTIVATE) ruff check . && ruff format --check . && mypy && lint-imports

# Needs no ROS and no `make setup`: it uses PYTHON, with its own CUDA build of PyTorch.
gpu:
	$(PYTHON) -m pytest -m gpu test/test_gpu.py
	$(PYTHON) -m benchmarks.frame --device cuda
	$(PYTHON) -m benchmarks.native --device cuda --size 1080p

graphs: $(READY)
	$(ACTIVATE) python -m tools.export_graphs

pins: $(READY)
	for set in latest:3.14 jazzy:3.12; do \
	    $(UW_VENV)/bin/uv pip compile --quiet --upgrade --no-header --no-annotate \
	        --python-version $${set#*:} requirements/$${set%:*}.in \
	        --no-emit-package uw-enhance --output-file requirements/$${set%:*}.txt || exit; \
	done
