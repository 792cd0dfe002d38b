# Each target makes its own virtual environment, and installs the package there as a user would get it.
PYTHON ?= python3
SOURCES := pyproject.toml setup.py $(shell find tfrtool -name '*.py' -o -name '*.cpp' -o -name '*.h')

.PHONY: demo test lint bench bench-scaling bench-distributed reference clean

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

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/run.py $(BENCH_ARGS)

bench-scaling bench-distributed: bench-%: .venv-bench/installed
	.venv-bench/bin/python benchmarks/$*.py build/workloads

reference: .venv-test/installed
	.venv-test/bin/python docs/make_reference.py

clean:
	rm -rf .venv .venv-test .venv-bench build *.egg-info tfrtool/kernel/*.so

.venv/installed: INSTALL = .
.venv-test/installed: INSTALL = -e '.[test,lint$(EXTRAS)]'
.venv-bench/installed: INSTALL = '.[peers,servers]'

%/installed: $(SOURCES)
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --disable-pip-version-check $(INSTALL)
	touch $@
