# Each target sets up what it needs in .venv, on a machine that has Python 3.11+ and Rust.
PYTHON ?= python3
BIN := .venv/bin
export VIRTUAL_ENV := $(CURDIR)/.venv
export PYO3_PYTHON := $(VIRTUAL_ENV)/bin/python
SOURCES := Cargo.toml Cargo.lock pyproject.toml $(shell find src -name '*.rs')

.PHONY: demo test lint bench tables wheels

demo: .venv/built
	$(BIN)/hetreg demo --force

test: lint
	cargo test --locked --quiet
	$(BIN)/pytest -q

lint: .venv/built .venv/test-tools
	cargo clippy --version >/dev/null 2>&1 && cargo fmt --version >/dev/null 2>&1 || rustup component add clippy rustfmt
	cargo fmt --check
	cargo clippy --locked --quiet --all-targets --features python -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

bench: .venv/built .venv/bench-tools
	$(BIN)/python -m benches speed

tables: .venv/built .venv/bench-tools
	$(BIN)/python -m benches tables

# Builds the wheel and the sdist, then installs them and this checkout's git URL into clean environments.
wheels: .venv/built
	$(BIN)/maturin build --release --locked --out dist
	$(BIN)/maturin sdist --out dist
	.ci/check-installs dist/*.whl dist/*.tar.gz git+file://$(CURDIR)

.venv/created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade 'pip>=25.1' 'maturin>=1.9.4,<2'
	touch $@

.venv/built: .venv/created $(SOURCES)
	$(BIN)/maturin develop --release --locked --quiet
	touch $@

.venv/%-tools: .venv/created pyproject.toml
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
