PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI,HANGAR_CONDA_CHANNEL,HANGAR_KUBERNETES_VERSION,CONFORMANCE_FOCUS,CONFORMANCE_REPORTS) env PYTHONDONTWRITEBYTECODE=1

.PHONY: demo test e2e test-runs test-fleet test-etcd test-data test-keys test-nodes test-hosted test-faults test-newest test-vm conformance lint bench docs dist constraints protobuf-fields

# The demo has a home of its own, so it touches neither your tenants nor your kubeconfig.
demo: export HANGAR_HOME := $(CURDIR)/.demo
demo: export HANGAR_HUB :=
demo: export HANGAR_HUB_CONTEXT :=
demo: $(INSTALLED)
	@trap '$(BIN)/hangar down --purge >/dev/null 2>&1' EXIT; trap 'exit 130' INT TERM; set -ex; \
	$(BIN)/hangar create demo --no-merge; \
	$(BIN)/hangar list; \
	$(BIN)/hangar kubectl demo create configmap hello --from-literal=from=hangar; \
	$(BIN)/hangar kubectl demo get namespaces,serviceaccounts,configmaps; \
	{ set +x; } 2>/dev/null

test: $(INSTALLED)
	$(BIN)/pytest $(ARGS)

e2e: $(INSTALLED)
	tests/e2e/install-packages
	$(BIN)/pytest tests/e2e $(ARGS)

test-runs test-fleet test-etcd test-data test-keys: test-%: $(INSTALLED)
	tests/e2e/install-packages
	$(BIN)/pytest -o timeout=1200 tests/$* $(ARGS)

# As root, which must leave no files of its own in the checkout.
test-nodes test-hosted test-faults: test-%: $(INSTALLED)
	tests/e2e/install-packages
	$(AS_ROOT) $(BIN)/pytest -p no:cacheprovider -o timeout=900 tests/$* $(ARGS)

test-vm: $(INSTALLED)
	tests/e2e/install-packages qemu-system-x86
	$(BIN)/pytest -o timeout=0 tests/vm $(ARGS)

# The suites that depend most on the version, on the newest. They first build it, and those between.
test-newest: export HANGAR_KUBERNETES_VERSION := 1.37.3
test-newest: $(INSTALLED)
	tests/e2e/install-packages
	$(AS_ROOT) $(BIN)/pytest -p no:cacheprovider -o timeout=0 tests/newest $(ARGS)
	$(BIN)/pytest -o timeout=1200 $(addprefix tests/system/test_,addons.py cluster.py kubeadm.py) $(ARGS)
	$(BIN)/pytest -o timeout=1200 $(addprefix tests/keys/test_,ca.py rotation.py) $(ARGS)
	$(AS_ROOT) $(BIN)/pytest -p no:cacheprovider -o timeout=900 $(addprefix tests/nodes/test_,batteries.py cluster.py) $(ARGS)

# ARGS="-k sample" takes two minutes, after a build of ten.
conformance: $(INSTALLED)
	tests/e2e/install-packages
	$(AS_ROOT) $(BIN)/pytest -p no:cacheprovider -o timeout=0 tests/conformance $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The figures in the manual are all of one version.
bench: export HANGAR_KUBERNETES_VERSION := 1.34.3
bench: $(INSTALLED)
	tests/e2e/install-packages
	$(BIN)/python -m compileall -q src
	$(BIN)/python benchmarks/run.py $(ARGS)
	$(BIN)/python benchmarks/testing.py $(ARGS)
	PYTHONPATH=tests $(BIN)/python benchmarks/gateway.py $(ARGS)
	PYTHONPATH=tests $(BIN)/python benchmarks/etcd.py $(ARGS)
	PYTHONPATH=tests $(BIN)/python benchmarks/data.py $(ARGS)
	PYTHONPATH=tests $(BIN)/python benchmarks/history.py $(ARGS)
	PYTHONPATH=tests $(BIN)/python benchmarks/operators.py $(ARGS)
	PYTHONPATH=tests $(BIN)/python benchmarks/keys.py $(ARGS)
	PYTHONPATH=tests $(BIN)/python benchmarks/scale.py $(ARGS)
	PYTHONPATH=tests $(BIN)/python benchmarks/density.py $(ARGS)
	$(AS_ROOT) $(BIN)/python benchmarks/run.py --nodes $(ARGS)
	$(AS_ROOT) PYTHONPATH=tests $(BIN)/python benchmarks/services.py $(ARGS)
	$(AS_ROOT) PYTHONPATH=tests $(BIN)/python benchmarks/history.py --nodes $(ARGS)
	$(AS_ROOT) PYTHONPATH=tests $(BIN)/python benchmarks/hosted.py $(ARGS)

docs: $(INSTALLED)
	$(BIN)/python docs/generate.py

dist: $(INSTALLED)
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	"$$($(BIN)/hangar tools path helm)" package chart --destination dist

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	$(BIN)/python -m compileall -q src
	touch $@

# After raising client-go in that go.mod. It needs Go.
protobuf-fields:
	cd tools/protobuf-fields && go run . > ../../src/hangar/_kube/protobuf_fields.json

# Pin the newest versions that pyproject.toml allows.
constraints:
	rm -rf .venv
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[all,dev]'
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt
