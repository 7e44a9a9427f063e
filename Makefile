PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI,HANGAR_CONDA_CHANNEL) env PYTHONDONTWRITEBYTECODE=1

.PHONY: demo test e2e test-runs test-fleet test-etcd test-data test-keys test-nodes test-hosted test-faults lint bench docs dist constraints protobuf-fields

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

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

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
	$(AS_ROOT) $(BIN)/python benchmarks/run.py --nodes $(ARGS)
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
