# Each target makes its own virtual environment, and installs the package there as a user would get it.
PYTHON ?= python3
SOURCES := pyproject.toml setup.py $(shell find tfrtool -name '*.py' -o -name '*.cpp' -o -name '*.h')

.PHONY: demo test lint compat bench bench-memory bench-scaling bench-distributed bench-corpus reference sanitize arm fuzz clean

demo: .venv/installed
	.venv/bin/tfrtool head testdata/train.tfrecord -n 5 --format table
	.venv/bin/tfrtool group testdata/train.tfrecord --by label --count --mean score --format table
	.venv/bin/tfrtool split testdata/train.tfrecord --fractions train=0.8,test=0.2 --by user -o build/demo/data.tfrecord.gz
	.venv/bin/tfrtool verify build/demo

test: .venv-test/installed
	.venv-test/bin/pytest -n auto --maxprocesses 4 --dist loadgroup $(PYTEST_ARGS)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

# Holds this build against each released commit: the same outputs, and no command, option or public name gone.
COMPAT = ../shared/compat
compat: .venv/installed
	set -e; commits=$$(cat $(COMPAT)/released.txt); test -n "$$commits"; \
	for commit in $$commits; do \
	    $(MAKE) build/released/$$commit/installed; \
	    $(COMPAT)/check build/released/$$commit/.venv/bin .venv/bin build/released/$$commit/testdata; \
	done

build/released/%/installed:
	mkdir -p $(@D)
	git archive -o $(@D).tar $*
	tar -xf $(@D).tar -C $(@D)
	$(MAKE) -C $(@D) .venv/installed
	touch $@

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/run.py $(BENCH_ARGS)

bench-memory: .venv-bench/installed
	.venv-bench/bin/python benchmarks/memory.py $(BENCH_ARGS)

bench-scaling bench-distributed: bench-%: .venv-bench/installed
	.venv-bench/bin/python benchmarks/$*.py build/workloads

bench-corpus: .venv-bench/installed
	.venv-bench/bin/python benchmarks/corpus.py build/workloads ../shared/corpus

# A copy of the package with an instrumented kernel: $(call instrumented,FOLDER,COMPILER AND FLAGS)
define instrumented
	rm -rf $1 && mkdir -p $1 && cp -r tfrtool $1
	$2 -std=c++17 -O1 -g -fno-sanitize-recover=all -shared -fPIC -DPy_LIMITED_API=0x030B0000 \
	    -I$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))') \
	    tfrtool/kernel/native/*.cpp -o $1/tfrtool/kernel/_native.abi3.so
endef
SANITIZED = ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=32 PYTHONMALLOC=malloc

sanitize: .venv-test/installed
	$(call instrumented,build/sanitize,g++ -fsanitize=address -fsanitize=undefined)
	$(SANITIZED) PYTHONPATH=build/sanitize LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	    .venv-test/bin/pytest --capture=sys tests/kernel

arm:
	mkdir -p build
	aarch64-linux-gnu-g++ -std=c++17 -O3 -static tests/kernel/crc_check.cpp tfrtool/kernel/native/crc32c.cpp -o build/crc-arm
	qemu-aarch64 build/crc-arm ARMv8
	TFRTOOL_CRC=table qemu-aarch64 build/crc-arm table

FUZZ_TARGETS := framing classify decode json csv encode stack explode objects rows offsets expression
FUZZ_ARGS ?= -max_total_time=600
fuzz: $(addprefix fuzz-,$(FUZZ_TARGETS))

build/fuzz/built: .venv-test/installed
	.venv-test/bin/pip install --quiet atheris
	$(call instrumented,build/fuzz,clang++ -fsanitize=address -fsanitize=undefined -fsanitize=fuzzer-no-link -fno-sanitize=vptr -fno-sanitize=function)
	touch $@

fuzz-%: build/fuzz/built
	$(SANITIZED) PYTHONPATH=build/fuzz LD_PRELOAD=$$(.venv-test/bin/python -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so \
	    .venv-test/bin/python fuzz/fuzz.py $* $(FUZZ_ARGS) -artifact_prefix=build/$*-

reference: .venv-test/installed
	.venv-test/bin/python docs/make_reference.py
	.venv-test/bin/python docs/make_picture.py

clean:
	rm -rf .venv .venv-test .venv-bench build *.egg-info tfrtool/kernel/*.so

.venv/installed: INSTALL = .
.venv-test/installed: INSTALL = -e '.[test,lint$(EXTRAS)]'
.venv-bench/installed: INSTALL = '.[images,peers,servers]'

%/installed: $(SOURCES)
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --disable-pip-version-check $(INSTALL)
	touch $@
