# Each target sets up what it needs, in .venv and .tools.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
LLAMA := $(CURDIR)/.tools/llama
LLAMA_CMAKE := config/llama-build.cmake
CI_TOOLS := $(CURDIR)/.tools/ci
# Debian's builds of these make up the Maven repository that the tests serve.
MAVEN_REPOSITORY := junit4 libguava-java libsurefire-java $(patsubst %,libmaven-%-plugin-java,compiler resources dependency)
PRINT_REQUIREMENTS := import sys, tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
    print(*project["dependencies"], *project["optional-dependencies"][sys.argv[1]], sep="\n")
export PATH := $(BIN):$(PATH):$(LLAMA)/bin:$(CI_TOOLS)/bin
# The tests start llmfun hundreds of times, which without bytecode takes twice as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-models fuzz lint docs bench
.PHONY: images mmdebstrap test-tools slow-test-tools slow-test-programs

demo: .venv/.local images
	sh examples/demo.sh

test: images test-tools
	$(BIN)/pytest -q -n 2 -m "not slow and not models"

# Many of these wait for a download or a time limit, so there are more workers than two cores need.
test-slow: slow-test-tools
	$(BIN)/pytest -q -n 3 --dist loadgroup --durations=10 -m "slow and not models"

# apt runs only once at a time, so each target that uses it comes after the last.
mmdebstrap:
	-scripts/need "mmdebstrap=mmdebstrap debian-archive-keyring"

test-tools: mmdebstrap
	scripts/need git-lfs jq curl zsh fish

slow-test-tools: slow-test-programs image-c image-node

slow-test-programs: test-tools .venv/.cluster .tools/ci
	scripts/need podman runsc chromium \
	    "/usr/share/maven-repo/org/apache/maven/plugins/maven-dependency-plugin=$(MAVEN_REPOSITORY)"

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
	scripts/need rg=ripgrep
	$(BIN)/python -m benchmarks $(BENCH)

# With no registry to pull Debian from, the base image is made by mmdebstrap.
images: .venv/.dev mmdebstrap
	$(BIN)/python -m llmfun images build base python

image-%: images
	$(BIN)/python -m llmfun images build $*

.tools/ci:
	micromamba create -y -q -p $(CI_TOOLS) -c conda-forge gitea actionlint shellcheck zizmor

.venv/.made:
	$(PYTHON) -m venv .venv
	touch $@

.venv/.dev: pyproject.toml .venv/.made
	$(BIN)/pip install -q $(PIP_FLAGS) -e ".[dev]"
	touch $@

# The compiling is a step of its own, which can run while .venv is being filled or used.
# pip's cache would hand the wheel to later installs, whatever their CMAKE_ARGS.
.tools/wheels/.built: export CMAKE_ARGS += -DCMAKE_PROJECT_llama_cpp_INCLUDE=$(CURDIR)/$(LLAMA_CMAKE)
.tools/wheels/.built: pyproject.toml .venv/.made
	$(BIN)/pip wheel -q --no-cache-dir --no-deps -w $(@D) "$$(grep -o 'llama-cpp-python[^"]*' pyproject.toml)"
	touch $@

# llmfun itself is not installed again, since other targets may be running it.
.venv/.local: export PIP_FIND_LINKS += .tools/wheels
.venv/.local: .tools/wheels/.built
.venv/.local .venv/.cluster .venv/.bench .venv/.fuzz: .venv/.%: .venv/.dev
	$(BIN)/python -c '$(PRINT_REQUIREMENTS)' $* > $@.txt
	$(BIN)/pip install -q $(PIP_FLAGS) -r $@.txt
	touch $@
