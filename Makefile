export CGO_ENABLED = 0
# Without paths in it, compiled code is shared between checkouts, so a new clone does not compile everything again.
export GOFLAGS += -trimpath

# Each of these folders is a suite, which "make test-FOLDER" runs. FLAGS adds flags of "go test", such as -run.
SUITES = $(wildcard test/e2e/* test/kubelet/*)
# These are too slow for every change. CI runs every other suite, so a new folder cannot be forgotten.
LONG_SUITES = $(addprefix test/e2e/,alerts convert soak stock) $(addprefix test/kubelet/,machines migration rollouts upgrade)
# The suites under kubelets come first, because they have the longest tests. "make test" runs the core suite.
CI_SUITES = $(filter-out $(LONG_SUITES) test/e2e/core $(OMIT),$(wildcard test/kubelet/* test/e2e/*))
SUITE_TARGETS = $(addprefix test-,$(notdir $(SUITES)))
BENCH = .

# The recipes that need Kubernetes fetch it first, and stop if that fails.
KUBE = KUBE_BIN_DIR="$$(hack/kube.sh)" && export KUBE_BIN_DIR &&
# "make lint" vets everything, so a test need not vet its dependencies again.
TEST = ETCDPIVOT_REQUIRE_SANDBOX=1 go test -vet=off -count=1
# Benchmarks must have the machine to themselves.
BENCHMARK = hack/suites.sh -p 1 -timeout 2h -run '^$$' -bench '$(BENCH)' -benchtime 1x

.PHONY: build kube demo test test-unit test-race test-race-e2e test-suites $(SUITE_TARGETS) test-outside test-dist
.PHONY: bench bench-kubelet soak sim fuzz lint lint-outside image dist

build:
	go build -o bin/etcdpivot ./cmd/etcdpivot

kube:
	@hack/kube.sh

demo: build
	$(KUBE) bin/etcdpivot sandbox run

# The simulator only computes, so it takes the time in which the other tests wait.
test:
	$(KUBE) hack/beside.sh '$(TEST) -timeout 1h ./test/sim' \
		'$(TEST) $$(go list ./... | grep -v -e /test/e2e/ -e /test/sim$$) && hack/suites.sh ./test/e2e/core'

# The example of pkg/sandbox needs namespaces, so this leaves that package out.
test-unit:
	go test -short $$(go list ./pkg/... | grep -v /pkg/sandbox)

# By default each test binary would sleep for a second as it exits.
test-race: export GORACE = atexit_sleep_ms=0
test-race:
	CGO_ENABLED=1 $(TEST) -race -short ./pkg/...

# The race detector makes a cluster several times as costly, so this repeats only the tests with kills and rotations.
test-race-e2e:
	CGO_ENABLED=1 hack/suites.sh -race -p 1 -parallel 2 -run 'Kill|^TestStatusCalls|^TestHealthyNode|^TestLiveData|Rotat' \
		$(addprefix ./test/e2e/,convert core failures fleet recovery upkeep) -race-binary

test-suites:
	hack/suites.sh $(addprefix ./,test/internal/machines $(CI_SUITES)) $(FLAGS)

test-alerts: OWN_FLAGS = -parallel 3 -patience 5m
# This also follows the previous release's guides with this build.
test-upgrade: OWN_FLAGS = ./test/kubelet/guides -previous-release
# The members compare their data every two seconds, and any difference that no test has staged fails the soak.
soak test-soak: export ETCDPIVOT_HASTE = 15
test-soak: OWN_FLAGS = -timeout 3h -v
test-stock: OWN_FLAGS = -v
$(SUITE_TARGETS): test-%:
	hack/suites.sh ./$(filter %/$*,$(SUITES)) $(OWN_FLAGS) $(FLAGS)

# Other projects' suites have a module of their own, which keeps their dependencies out of go.mod.
test-outside:
	cd test/outside && $(TEST) -timeout 20m .

test-dist:
	$(TEST) -timeout 20m -tags dist ./test/release

bench:
	$(BENCHMARK) ./test/bench -chart "$(CURDIR)/docs/design/handover.svg"

bench-kubelet:
	$(BENCHMARK) $(addprefix ./test/kubelet/,machines migration rollouts)

soak: test-soak
	hack/suites.sh -timeout 3h -v ./test/e2e/search -mishap-runs 200
	hack/suites.sh -timeout 3h -v ./test/e2e/stock -seeds 100
	hack/suites.sh -v ./test/e2e/backups -point-restores 100 -objects-stay 1m -patience 30m
	cd test/outside && $(TEST) -timeout 3h -v . -seeds 50

sim:
	$(TEST) -timeout 2h ./test/sim -schedules 1000000 -mixed 200000 -tokens 200000 -damage 200000

fuzz:
	hack/fuzz.sh

lint:
	go vet -tags heavy,dist ./...
	go vet -tags faults ./pkg/internal/platform/fault
	hack/lint.sh .

lint-outside:
	go vet -C test/outside .
	go vet -C hack/sbom .
	hack/lint.sh test/outside hack/sbom

image: build
	bin/etcdpivot image save --out bin/etcdpivot.tar

dist:
	hack/dist.sh
