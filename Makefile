# The recipes that need Kubernetes fetch it first, and stop if that fails.
KUBE = KUBE_BIN_DIR="$$(hack/kube.sh)" && export KUBE_BIN_DIR ETCDPIVOT_REQUIRE_SANDBOX=1 &&
NODES = KUBE_BIN_DIR="$$(hack/kube.sh kubelet kubeadm kubectl kube-apiserver kube-controller-manager kube-scheduler)" && export KUBE_BIN_DIR &&
BENCH = .
# "make lint" vets everything, so a test need not vet its dependencies again.
TEST = go test -vet=off -count=1
# Each folder of test/e2e and test/kubelet is a suite, which "make test-FOLDER" runs.
E2E_SUITES = $(notdir $(wildcard test/e2e/*))
KUBELET_SUITES = $(notdir $(wildcard test/kubelet/*))
export CGO_ENABLED = 0

.PHONY: build kube demo test test-unit test-race test-kubelet test-outside test-dist bench bench-kubelet soak sim fuzz
.PHONY: lint lint-outside image dist $(E2E_SUITES:%=test-%) $(KUBELET_SUITES:%=test-%)

build:
	go build -o bin/etcdpivot ./cmd/etcdpivot

kube:
	@hack/kube.sh

demo: build
	$(KUBE) bin/etcdpivot sandbox run

# A sandbox mostly waits, so more of them than cores run at once, and nothing else beside them.
test:
	$(KUBE) $(TEST) $$(go list ./... | grep -v /test/e2e)
	$(KUBE) $(TEST) -timeout 20m -parallel 4 ./test/e2e/core

# The example of pkg/sandbox needs namespaces, so only "make test" runs that package.
test-unit:
	go test -short $$(go list ./pkg/... | grep -v /pkg/sandbox)

test-alerts: FLAGS = -parallel 3 -patience 5m
$(E2E_SUITES:%=test-%): test-%:
	$(KUBE) $(TEST) -tags heavy -timeout 30m -parallel 4 ./test/e2e/$* $(FLAGS)

# Other projects' suites have a module of their own, which keeps their dependencies out of go.mod.
test-outside:
	ETCDPIVOT_REQUIRE_SANDBOX=1 go test -C test/outside -count=1 -timeout 20m .

test-race:
	CGO_ENABLED=1 go test -race -short ./pkg/...
	$(KUBE) CGO_ENABLED=1 go test -race -count=1 -timeout 20m -parallel 2 -p 1 ./test/e2e/... -race-binary -run 'Kill|^TestStatusCalls|^TestHealthyNode|^TestLiveData|Rotat'

# The machines mostly wait for their kubelets, so two sites run at once.
test-kubelet:
	$(NODES) $(TEST) -tags heavy -timeout 20m -p 1 -parallel 2 ./test/internal/machines ./test/kubelet/guides ./test/kubelet/lifecycle

# This follows the previous release's guides with this build, and rolls static pods from that release to this one and back.
test-upgrade: FLAGS = ./test/kubelet/guides -previous-release
$(KUBELET_SUITES:%=test-%): test-%:
	$(NODES) $(TEST) -tags heavy -timeout 1h -p 1 -parallel 2 ./test/kubelet/$* $(FLAGS)

test-dist:
	$(TEST) -timeout 20m -tags dist ./test/release

bench:
	$(KUBE) go test -timeout 2h -tags heavy -run '^$$' -bench '$(BENCH)' -benchtime 1x ./test/bench -chart "$(CURDIR)/docs/design/handover.svg"

bench-kubelet:
	$(NODES) go test -timeout 1h -p 1 -tags heavy -run '^$$' -bench '$(BENCH)' -benchtime 1x ./test/kubelet/...

# The members compare their data every two seconds, and any difference that no test has staged fails it.
soak: export ETCDPIVOT_HASTE = 15
soak:
	$(KUBE) $(TEST) -tags heavy -timeout 3h -parallel 4 -v ./test/e2e/soak
	$(KUBE) $(TEST) -timeout 3h -parallel 4 -v ./test/e2e/search -mishap-runs 200
	$(KUBE) $(TEST) -timeout 1h -v -run 'RandomRevisions|DeletedNamespace|KindComesBack' ./test/e2e/backups -point-restores 100 -objects-stay 1m -patience 30m
	ETCDPIVOT_REQUIRE_SANDBOX=1 go test -C test/outside -count=1 -timeout 3h -v -run '^TestRobustness$$' . -seeds 50

sim:
	$(TEST) -timeout 2h ./test/sim -run Schedules -schedules 1000000 -mixed 200000 -tokens 200000 -damage 200000

fuzz:
	hack/fuzz.sh

# golangci-lint caches findings with their paths, so a cache shared between checkouts reports another's files.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache
lint:
	go vet -tags heavy,dist ./...
	go vet -tags faults ./pkg/internal/platform/fault
	"$$(hack/tool.sh golangci-lint)" run

lint-outside: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache
lint-outside:
	go vet -C test/outside .
	go vet -C hack/sbom .
	lint="$$(hack/tool.sh golangci-lint)" && (cd test/outside && "$$lint" run) && (cd hack/sbom && "$$lint" run)

image: build
	bin/etcdpivot image save --out bin/etcdpivot.tar

dist:
	hack/dist.sh
