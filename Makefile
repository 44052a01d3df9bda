# The recipes that need Kubernetes fetch it first, and stop if that fails.
KUBE = KUBE_BIN_DIR="$$(hack/kube.sh)" && export KUBE_BIN_DIR ETCDPIVOT_REQUIRE_SANDBOX=1 &&
NODES = KUBE_BIN_DIR="$$(hack/kube.sh kubelet kubeadm kubectl kube-apiserver kube-controller-manager kube-scheduler)" && export KUBE_BIN_DIR &&
TAGS = kubelet,bench,soak,dist,versions,migration,alerts
BENCH = .
# "make lint" vets everything, so a test need not vet its dependencies again.
TEST = go test -vet=off -count=1
# The e2e tests in the files of a suite have a target of their own, test-SUITE.
SUITES = upkeep recovery mishaps backups rescue convert fleet integrity
upkeep = certs_test.go space_test.go
recovery = recover_test.go restore_test.go runbook_test.go snapshot_test.go
mishaps = mishap_*_test.go
backups = archive*_test.go snapshot_cronjob_test.go snapshot_s3_test.go
rescue = backup_*_test.go rescue_*_test.go
convert = snapshot_convert_test.go
fleet = machines_*_test.go credentials_*_test.go settings_test.go
integrity = integrity_*_test.go
TESTS_IN = ^($(shell grep -ho '^func Test[A-Za-z0-9]*' $(addprefix test/e2e/,$(foreach suite,$1,$($(suite)))) | cut -c6- | paste -sd'|' -))$$
export CGO_ENABLED = 0

.PHONY: build kube demo test test-unit test-alerts $(SUITES:%=test-%) test-machines test-outside test-versions test-race test-kubelet test-rollouts test-migration test-upgrade test-dist bench bench-kubelet soak sim fuzz lint lint-outside image dist

build:
	go build -o bin/etcdpivot ./cmd/etcdpivot

kube:
	@hack/kube.sh

demo: build
	$(KUBE) bin/etcdpivot sandbox run

# A sandbox mostly waits, so more of them than cores run at once, and nothing else beside them.
test:
	$(KUBE) $(TEST) $$(go list ./... | grep -v /test/e2e)
	$(KUBE) $(TEST) -timeout 20m -parallel 4 -skip '$(call TESTS_IN,$(SUITES))' ./test/e2e

# The example of pkg/sandbox needs namespaces, so only "make test" runs that package.
test-unit:
	go test -short $$(go list ./pkg/... | grep -v /pkg/sandbox)

$(SUITES:%=test-%): test-%:
	$(KUBE) $(TEST) -timeout 20m -parallel 4 -run '$(call TESTS_IN,$*)' ./test/e2e

test-alerts:
	$(KUBE) $(TEST) -timeout 30m -parallel 3 -tags alerts -run TestAlerts ./test/e2e -patience 5m

# Other projects' suites have a module of their own, which keeps their dependencies out of go.mod.
test-outside:
	ETCDPIVOT_REQUIRE_SANDBOX=1 go test -C test/outside -count=1 -timeout 20m .

# This builds the previous release from the repository's history, once.
test-versions:
	ETCDPIVOT_REQUIRE_SANDBOX=1 $(TEST) -timeout 20m -parallel 4 -tags versions ./test/versions

test-race:
	CGO_ENABLED=1 go test -race -short ./pkg/...
	$(KUBE) CGO_ENABLED=1 go test -race -count=1 -timeout 20m -parallel 2 ./test/e2e -race-binary -run 'Kill|^TestStatusCalls|^TestHealthyNode|^TestLiveData|Rotat'

# The machines mostly wait for their kubelets, so two sites run at once.
test-kubelet:
	$(NODES) $(TEST) -timeout 20m -p 1 -parallel 2 -tags kubelet -skip '^TestRollouts' ./test/internal/machines ./test/kubelet

test-rollouts:
	$(NODES) $(TEST) -timeout 20m -tags kubelet -run '^TestRollouts' ./test/kubelet

test-migration:
	$(NODES) $(TEST) -timeout 1h -parallel 2 -tags kubelet,migration ./test/kubelet -run 'Swap|Adopted'

test-machines:
	$(NODES) $(TEST) -timeout 1h -parallel 2 -tags kubelet,migration ./test/kubelet -run 'Machines'

# This follows the previous release's guides with this build, and rolls static pods from that release to this one and back.
test-upgrade:
	$(NODES) $(TEST) -timeout 20m -parallel 2 -tags kubelet ./test/kubelet -previous-release -run 'Guide|StaticPodsTakeOver|UnitsFind|PreviousRelease'

test-dist:
	$(TEST) -timeout 20m -tags dist -run Dist ./test/release

bench:
	$(KUBE) go test -timeout 2h -tags bench -run '^$$' -bench '$(BENCH)' -benchtime 1x ./test/bench -chart "$(CURDIR)/docs/design/handover.svg"

bench-kubelet:
	$(NODES) go test -timeout 1h -tags kubelet,bench -run '^$$' -bench '$(BENCH)' -benchtime 1x ./test/kubelet

# The members compare their data every two seconds, and any difference that no test has staged fails it.
soak: export ETCDPIVOT_HASTE = 15
soak:
	$(KUBE) $(TEST) -timeout 3h -parallel 4 -tags soak -v -run '^TestSoak|^TestFailovers$$' ./test/e2e
	$(KUBE) $(TEST) -timeout 3h -parallel 4 -v -run '^TestSeededMishaps$$' ./test/e2e -mishap-runs 200
	$(KUBE) $(TEST) -timeout 1h -v -run 'RandomRevisions|DeletedNamespace|KindComesBack' ./test/e2e -point-restores 100 -objects-stay 1m -patience 30m
	ETCDPIVOT_REQUIRE_SANDBOX=1 go test -C test/outside -count=1 -timeout 3h -v -run '^TestRobustness$$' . -seeds 50

sim:
	$(TEST) -timeout 2h ./test/sim -run Schedules -schedules 1000000 -mixed 200000 -tokens 200000 -damage 200000

fuzz:
	hack/fuzz.sh

# golangci-lint caches findings with their paths, so a cache shared between checkouts reports another's files.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache
lint:
	go vet -tags $(TAGS) ./...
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
