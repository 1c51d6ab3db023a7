PYTHON ?= python3

.PHONY: demo test test-slow lint docs

demo: .venv/.plain
	.venv/bin/rba calibrate --margin 0.05 --split dev

test: .venv/.full
	.venv/bin/pytest -q -n 2 -m "not slow"

test-slow: .venv/.full
	.venv/bin/pytest -q -n 2 -m slow

lint: .venv/.full
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: .venv/.full
	NO_MKDOCS_2_WARNING=1 .venv/bin/mkdocs build --strict

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -q -e .
	touch $@

.venv/.full: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -q -e ".[torch,dask,serve,postgres,docs,dev]"
	touch $@ .venv/.plain
