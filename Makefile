TOOLS := scripts/tools.sh
CLUSTER_RUN := scripts/cluster.sh run

# The quick test targets that need no cluster and no tools: each file in tests/, and one directory.
UNIT_TEST_TARGETS := $(basename $(notdir $(wildcard tests/*.rs))) compatibility
# The number of histories for each property of the simulation.
SIMULATION_CASES = 10

.PHONY: test lint test-unit test-chart test-e2e chaos stored bench demo image dist crds tools
# Keeps the prerequisites of `test` in order under `make -j`.
.NOTPARALLEL:

test: SIMULATION_CASES = 24
test: lint test-unit test-chart test-e2e

# `cargo doc` takes --lib, because the library and a binary have the same name.
lint: tools
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --lib --no-deps --document-private-items
	$(TOOLS) cargo deny --locked check licenses bans sources
	$(TOOLS) shellcheck $$(grep -rlI '^#!/.*sh$$' .ci scripts)
	$(TOOLS) helm lint --strict charts/configrollout

test-unit:
	cargo test --locked --lib --bins $(addprefix --test ,$(UNIT_TEST_TARGETS))
	PROPTEST_CASES=$(SIMULATION_CASES) cargo test --locked --test simulation
	cargo test --locked --doc

test-chart: tools
	cargo test --locked --test chart

# Builds first, because the cluster's network cannot reach a registry. The tests mostly wait, so
# the thread count exceeds the core count. Tests in an `exclusive` module run one at a time.
test-e2e:
	cargo test --locked --test e2e --no-run
	$(CLUSTER_RUN) sh -c 'cargo test --locked --test e2e -- --skip exclusive:: --test-threads 10 && \
		cargo test --locked --test e2e -- exclusive:: --test-threads 1'

# Measures static binaries, as in the image. ROWS selects the groups in docs/performance.md.
bench: TARGET = $(shell uname -m)-unknown-linux-gnu
bench: tools
	RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target $(TARGET) --bins --example baseline
	cargo bench --locked --profile dev --bench operator -- $(or $(CARGO_TARGET_DIR),target)/$(TARGET)/release $(ROWS)

# Takes FAULTS and SEED. The failover tests print the failover times.
FAULTS ?= 200
chaos:
	cargo test --locked --test e2e --no-run
	FAULTS=$(FAULTS) $(CLUSTER_RUN) cargo test --locked --test e2e -- failover:: chaos:: --test-threads 1 --nocapture

# Writes the fixture for the current ledger version to tests/compatibility/fixtures. Never run it
# for a version that has been released.
stored:
	cargo test --locked --test e2e --no-run
	$(CLUSTER_RUN) cargo test --locked --test e2e -- stored:: --ignored

# KEEP=1 leaves the cluster running.
demo:
	scripts/demo.sh

# Takes ARCH, IMAGE and ARCHIVE.
image:
	scripts/build-image.sh

# Takes ARCH, DIST and URL.
dist:
	scripts/build-release.sh

crds:
	cargo run --quiet -- crd >crds/configrollouts.yaml
	cp crds/configrollouts.yaml charts/configrollout/files/

tools:
	@$(TOOLS) true
