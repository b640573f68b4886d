# Each target sets up what it needs, in .venv and .tools.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
LLAMA := $(CURDIR)/.tools/llama
CI_TOOLS := $(CURDIR)/.tools/ci
# Debian's builds of these make up the Maven repository that the tests serve.
MAVEN_REPOSITORY := junit4 libguava-java libsurefire-java $(patsubst %,libmaven-%-plugin-java,compiler resources dependency)
export PATH := $(BIN):$(PATH):$(LLAMA)/bin:$(CI_TOOLS)/bin
# The tests start llmfun hundreds of times, which without bytecode takes twice as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-models fuzz lint docs bench images slow-test-tools

demo: .venv/.local images
	sh examples/demo.sh

test: images
	scripts/need git-lfs
	scripts/need jq
	scripts/need curl
	scripts/need zsh
	scripts/need fish
	$(BIN)/pytest -q -n 2 -m "not slow and not models"

# Many of these wait for a download or a time limit, so there are more workers than two cores need.
test-slow: .venv/.cluster slow-test-tools
	$(BIN)/pytest -q -n 3 --dist worksteal --durations=10 -m "slow and not models"

slow-test-tools: images .tools/ci
	scripts/need podman
	scripts/need runsc
	scripts/need chromium
	scripts/need /usr/share/maven-repo/org/apache/maven/plugins/maven-dependency-plugin $(MAVEN_REPOSITORY)
	$(BIN)/python -m llmfun images build --all

test-models: .venv/.local images
	command -v llama-server >/dev/null || micromamba create -y -q -p $(LLAMA) -c conda-forge "llama.cpp=*=cpu*"
	$(BIN)/pytest -q -m models

fuzz: .venv/.fuzz
	for target in $(or $(FUZZ),ignore_rules git_index git_objects git_refs diffs frames detection); do \
	    $(BIN)/python -m tests.fuzz $$target || exit; done

lint: .venv/.dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python -m tests.support.references

bench: .venv/.local .venv/.bench images
	scripts/need rg ripgrep
	$(BIN)/python -m benchmarks $(BENCH)

# With no registry to pull Debian from, the base image is made by mmdebstrap.
images: .venv/.dev
	-scripts/need mmdebstrap mmdebstrap debian-archive-keyring
	$(BIN)/python -m llmfun images build base python

.tools/ci:
	micromamba create -y -q -p $(CI_TOOLS) -c conda-forge gitea actionlint shellcheck zizmor

.venv/.dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

# The compiling is a step of its own, which can run while .venv is in use.
.tools/wheels/.built: export CMAKE_ARGS += -DCMAKE_PROJECT_llama_cpp_INCLUDE=$(CURDIR)/config/llama-build.cmake
.tools/wheels/.built: .venv/.dev
	$(BIN)/pip wheel -q --no-deps -w $(@D) "$$(grep -o 'llama-cpp-python[^"]*' pyproject.toml)"
	touch $@

.venv/.local: export PIP_FIND_LINKS += .tools/wheels
.venv/.local: .tools/wheels/.built
.venv/.local .venv/.cluster .venv/.bench .venv/.fuzz: .venv/.%: .venv/.dev
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
