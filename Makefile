# Each target makes its own virtual environment, and installs the package there as a user would get it.
PYTHON ?= python3
SOURCES := pyproject.toml setup.py $(shell find tfrtool -name '*.py' -o -name '*.cpp' -o -name '*.h')
BENCHMARKS := bench $(addprefix bench-,cluster cores corpus drift lerobot memory order s3 scaling)

.PHONY: demo test test-lowest test-installed test-lerobot test-tfdv lint $(BENCHMARKS) bench-dedup bench-loaders docs reference sanitize arm fuzz clean

demo: .venv/installed
	.venv/bin/tfrtool head testdata/train.tfrecord -n 5 --format table
	.venv/bin/tfrtool group testdata/train.tfrecord --by label --count --mean score --format table
	.venv/bin/tfrtool split testdata/train.tfrecord --fractions train=0.8,test=0.2 --by user -o build/demo/data.tfrecord.gz
	.venv/bin/tfrtool verify build/demo

# Leaves out the tests marked `slow`, unless CI is set. Tests on other people's files need TFRTOOL_TEST_DATA.
test: .venv-test/installed
	.venv-test/bin/pytest -n auto --maxprocesses 4 --dist loadgroup $(if $(CI),,-m 'not slow') $(PYTEST_ARGS)

# A few quick tests for each library that tfrtool depends on, and then for each extra.
LIBRARY_TESTS = \
    tests/statistics/test_statistics.py::test_sketched_quantiles_and_thin_tails_are_near \
    tests/statistics/test_statistics.py::test_the_table_fits_a_terminal \
    tests/cli/test_main.py::test_options_are_spelt_alike \
    tests/cli/test_shuffle_and_compress.py::test_each_input_gets_its_result_beside_it \
    tests/types/test_typed_spec.py \
    tests/protos/test_messages.py::test_events_and_example_lists_show_by_name \
    tests/formats/test_parquet.py::test_sequences_come_back \
    tests/kernel/test_known_answers.py::test_frames_are_the_documented_bytes \
    tests/stages/test_mapping.py::test_closures_from_python
EXTRA_TESTS = \
    tests/images/test_image_verdicts.py::test_damage_to_a_png_fails_only_if_it_is_in_a_critical_chunk \
    tests/protos/test_compiling.py::test_imports_are_found_from_any_folder \
    tests/formats/test_to_lerobot.py::test_each_frame_has_its_numbers_task_and_picture \
    tests/images/test_masks_and_keypoints.py::test_extract_gives_them_back \
    tests/run/test_ray_privacy.py \
    tests/containers/test_array_record.py::test_other_ways_to_write_it \
    tests/storage/test_s3.py::test_parts_are_equal_and_a_failed_one_is_sent_again \
    tests/storage/test_stores.py::test_a_range_costs_one_request \
    tests/storage/test_stores.py::test_a_zonal_bucket_renames_its_outputs \
    tests/storage/test_stores.py::test_gcs_says_why_it_refuses \
    tests/storage/test_stores.py::test_outputs_are_the_same_as_local_ones

# Runs this source tree, with the kernel that .venv-test built, on the lowest versions that pyproject.toml allows.
test-lowest: TESTS = $(LIBRARY_TESTS) $(EXTRA_TESTS)
test-lowest: .venv-lowest/installed .venv-test/installed
	.venv-lowest/bin/pytest $(TESTS)

.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check uv
	$(@D)/bin/uv pip install --quiet --python $(@D) --resolution lowest-direct -r pyproject.toml \
	    $(addprefix --extra ,array-record audio coco gcs http images proto ray s3 video)
	$(@D)/bin/uv pip install --quiet --python $(@D) gcp-storage-emulator hypothesis pytest pytest-timeout pytest-xdist 'setuptools>=77'
	echo "$(CURDIR)" > $$(echo $(@D)/lib/*/site-packages)/tfrtool.pth
	touch $@

# Tries the package as pip installs it on another Python: make test-installed PYTHON=python3.14t
# It is built from a copy, so that nothing from an earlier or concurrent build gets in.
INSTALLED = build/$(notdir $(PYTHON))
test-installed: TESTS = $(LIBRARY_TESTS) tests/test_install.py::test_the_native_kernel_is_in_use_and_leaves_the_gil_as_it_was
test-installed: $(INSTALLED)/ready
	$(INSTALLED)/bin/pytest $(TESTS)

$(INSTALLED)/ready: $(SOURCES)
	$(PYTHON) -m venv --clear $(@D)
	mkdir $(@D)/source && cp -r pyproject.toml setup.py MANIFEST.in README.md LICENSE tfrtool $(@D)/source
	$(@D)/bin/pip install --quiet --disable-pip-version-check './$(@D)/source[test]'
	touch $@

# Has the real lerobot package load what `to-lerobot` writes. Its environment takes several GB, so CI leaves it out.
test-lerobot: .venv-lerobot/installed .venv-bench/installed
	.venv-bench/bin/python tests/peers/check_lerobot.py .venv-lerobot/bin/python $(TFRTOOL_TEST_DATA:%=%/corpus/octo)

.venv-lerobot/installed:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check lerobot==0.4.4 torch==2.9.1 torchvision==0.24.1 'torchcodec<0.9'
	touch $@

# Compares the verdicts of `verify` with those of TensorFlow Data Validation, which needs Python 3.11 or older.
test-tfdv: .venv-tfdv/installed .venv-test/installed
	.venv-test/bin/python tests/peers/check_tfdv.py .venv-tfdv/bin/python $(TFRTOOL_TEST_DATA:%=%/corpus)

.venv-tfdv/installed:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check tensorflow-data-validation==1.16.1 dill \
	    apache-beam==2.72.0
	touch $@

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

# benchmarks/README.md describes these.
bench-%: SCRIPT = $(@:bench-%=%)
bench: SCRIPT = run
bench-order: SCRIPT = loader_order
bench-lerobot: SCRIPT = lerobot_export
$(BENCHMARKS): .venv-bench/installed
	.venv-bench/bin/python benchmarks/$(SCRIPT).py $(BENCH_ARGS)

bench-dedup: .venv-bench/installed .venv-datatrove/installed
	.venv-bench/bin/python benchmarks/near_duplicates.py .venv-datatrove/bin/python $(BENCH_ARGS)

.venv-datatrove/installed:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check datatrove==0.10.1 nltk orjson regex tokenizers 'xxhash<4'
	touch $@

bench-loaders: .venv-loaders/installed
	.venv-loaders/bin/python benchmarks/loaders.py $(BENCH_ARGS)

# FFCV is compiled, against Debian's libopencv-dev and libturbojpeg0-dev.
.venv-loaders/installed: $(SOURCES) benchmarks/loader_packages.txt benchmarks/loader_packages_alone.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r benchmarks/loader_packages.txt '.[images]'
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-deps -r benchmarks/loader_packages_alone.txt
	touch $@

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

FUZZ_TARGETS := framing fetching classify decode arrays json csv encode stack explode objects rows ngrams messages images offsets expression \
    tar samples jpeg types_file schema baseline csv_layout csv_cells documents vocabulary typed_expression tfds_slice \
    lerobot hugging_face coco_mask loader_state array_block
FUZZ_ARGS ?= -max_total_time=600
fuzz: $(addprefix fuzz-,$(FUZZ_TARGETS))

build/fuzz/built: .venv-test/installed
	.venv-test/bin/pip install --quiet atheris
	$(call instrumented,build/fuzz,clang++ -fsanitize=address -fsanitize=undefined -fsanitize=fuzzer-no-link -fno-sanitize=vptr -fno-sanitize=function)
	touch $@

fuzz-%: build/fuzz/built
	$(SANITIZED) PYTHONPATH=build/fuzz LD_PRELOAD=$$(.venv-test/bin/python -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so \
	    .venv-test/bin/python fuzz/fuzz.py $* $(FUZZ_ARGS) -artifact_prefix=build/$*-

docs: .venv-docs/installed
	.venv-docs/bin/mkdocs build

reference: .venv-test/installed
	.venv-test/bin/python docs/make_reference.py
	.venv-test/bin/python docs/make_picture.py

clean:
	rm -rf .venv .venv-test .venv-lowest .venv-bench .venv-docs .venv-datatrove .venv-loaders .venv-lerobot .venv-tfdv build *.egg-info tfrtool/kernel/*.so tfrtool/kernel/build-failure.txt

.venv/installed: INSTALL = .
.venv-test/installed: INSTALL = -c tests/constraints.txt -e '.[test,lint$(EXTRAS)]'
.venv-bench/installed: INSTALL = -c tests/constraints.txt '.[images,peers,servers,test]'
.venv-docs/installed: INSTALL = -c tests/constraints.txt '.[docs]'
.venv-test/installed .venv-bench/installed .venv-docs/installed: tests/constraints.txt

%/installed: $(SOURCES)
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --disable-pip-version-check $(INSTALL)
	touch $@
