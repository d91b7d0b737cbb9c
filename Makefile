# LibTorch comes from PyTorch's wheel, unless LIBTORCH names another copy of the same version.
PYTHON ?= python3
VENV := .venv
CARGO_FLAGS := --release --locked --workspace --features torch

ifndef LIBTORCH
export LIBTORCH := $(abspath $(VENV))/libtorch
FETCH := $(VENV)/libtorch
endif

.PHONY: build libraries demo wheel test test-ignored test-gpu bench lint

# Most of the code needs no LibTorch, and so compiles while that is being fetched.
build:
	$(MAKE) --no-print-directory --silent --jobs $(FETCH) libraries
	cargo build $(CARGO_FLAGS)

libraries:
	cargo build $(CARGO_FLAGS) --lib --exclude pipe-torch

demo: build
	target/release/pipe run pipelines/openworld.toml

wheel:
	$(PYTHON) -m pip wheel --no-deps --wheel-dir target/wheels .

test:
	$(MAKE) --no-print-directory --silent --jobs $(VENV)/tools libraries
	cargo test $(CARGO_FLAGS)

# The tests that need chromium, pdflatex, pdftotext, Slurm or a package index. Building the wheel
# replaces the programs for a moment, so its test runs alone.
test-ignored: $(VENV)/tools
	cargo test $(CARGO_FLAGS) --test cli -- --ignored --skip the_wheel
	cargo test $(CARGO_FLAGS) --test cli -- --ignored the_wheel

DEVICE ?= cuda
test-gpu: build $(VENV)/tools
	$(VENV)/bin/python -B benches/gpu.py --device $(DEVICE) -- $(CARGO_FLAGS)

# Times `pipe` beside its peers, on synthetic data unless TRACES and LOG name real data.
# benches/README.md lists the jobs, and says what SIMULATORS must hold.
TRACES :=
LOG :=
SIMULATORS :=
JOBS := loading closed-world open-world rocket 25-users training engine
REPEATS := 1
bench: build $(VENV)/peers
	$(VENV)/bin/python -B benches/run.py $(JOBS) --repeats $(REPEATS) $(BENCH_FLAGS) \
		$(if $(TRACES),--traces "$(TRACES)") $(if $(LOG),--log "$(LOG)") \
		$(if $(SIMULATORS),--simulators "$(SIMULATORS)")

lint: $(VENV)/tools
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# Python stages and notebooks use this environment too. The last wheel completes the CUDA headers,
# for recording training steps as CUDA graphs.
$(VENV)/libtorch:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --no-compile torch==2.11.0 numpy pandas pyarrow \
		'nvidia-cuda-crt==13.0.88; sys_platform == "linux"'
	ln -sfn $(abspath python/pipe_privacy) $(VENV)/lib/python*/site-packages/
	cd $(VENV) && ln -sfn lib/python*/site-packages/torch libtorch

# The tests hold the networks to PyTorch itself, so they need the wheel whatever LIBTORCH is.
$(VENV)/tools: tests/requirements.txt | $(VENV)/libtorch
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@

$(VENV)/peers: benches/requirements.txt tests/requirements.txt | $(VENV)/libtorch
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@
