WORKFLOWCHECK_VERSION := v0.6.0
TEMPORAL_VERSION      := v1.31.2

# The version is in the path, so a new pin installs itself.
WORKFLOWCHECK  := .tools/workflowcheck-$(WORKFLOWCHECK_VERSION)/workflowcheck
TEMPORAL_SERVER := .tools/temporal-server-$(TEMPORAL_VERSION)

# Prints the paths of the named programs, and installs those that are missing.
GET      := go run ./dev/internal/tools/get
# go.mod pins controller-gen, so that it shares the compiled Kubernetes packages with gpuward.
GENERATE := go tool controller-gen object crd paths=./k8s/api/...
REFERENCE := go run ./dev/internal/reference k8s/chart/crds/gpuward.io_gpupools.yaml
FINDINGS := go run ./dev/internal/reference findings

VERSION ?= $(shell sed -n 's/^appVersion: //p' k8s/chart/Chart.yaml)

# No target but test-race passes compiler flags, so all of them share one compilation of the dependencies.
.PHONY: build tools generate check-generated lint check simulate test test-race test-postgres test-ui test-redfish test-node test-upgrade test-alerts bench soak guards replay demo dist

# NVIDIA's header marks functions as deprecated that go-nvml still binds.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

build:
	@echo "Compiling gpuward with Kubernetes' and Temporal's libraries. The first time takes about five minutes on two cores."
	go build -o gpuward .

tools:
	@$(GET) etcd kube-apiserver kube-scheduler kube-controller-manager kubectl temporal helm prometheus

generate:
	$(GENERATE) output:crd:dir=k8s/chart/crds
	$(REFERENCE) > docs/pool-reference.md
	$(FINDINGS) > docs/findings.md
	cp k8s/monitoring/alerts.yaml k8s/chart/files/

check-generated:
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && \
	$(GENERATE) output:crd:dir="$$fresh/crds" output:object:dir="$$fresh" && \
	if ! { diff -ru k8s/chart/crds "$$fresh/crds" && diff -u k8s/api/v1alpha1/zz_generated.deepcopy.go "$$fresh" && \
		diff -u k8s/chart/files/alerts.yaml k8s/monitoring && $(REFERENCE) | diff -u docs/pool-reference.md - && \
		$(FINDINGS) | diff -u docs/findings.md -; }; then \
		echo "generated files are out of date: run make generate" >&2; exit 1; \
	fi

# The linter's cache is keyed by content but holds paths, so a shared one reports another checkout's files.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache

# The linter runs vet's checks, so the tests leave them out: on a cold cache each run of them takes minutes.
lint: check-generated $(WORKFLOWCHECK)
	go build ./...
	linter=$$($(GET) golangci-lint) && "$$linter" run ./...
	$(WORKFLOWCHECK) ./workflows/...

# The tests that need no server.
check:
	GOGC=400 go test -vet=off ./internal/... ./workflows/... ./activities/... ./starters/... ./workers/... ./dev/internal/sim ./dev/internal/checker ./dev/internal/fakebmc \
		./tests/replay ./tests/layers ./tests/docs

simulate:
	GOGC=800 go test -vet=off -count 1 -v -timeout 0 -run InASimulation ./dev/internal/sim -seed $(or $(SEED),1) -faults $(or $(FAULTS),100000)

test: tools
	go test -vet=off -timeout 30m ./...

# Through GOFLAGS, the programs that the tests build get the detector too. Their reports go to files.
test-race: tools
	races=$$(mktemp -d) && trap 'rm -rf "$$races"' EXIT && \
	GOFLAGS="$$(go env GOFLAGS) -race" GORACE="log_path=$$races/race atexit_sleep_ms=0" go test -vet=off -count 1 -p 1 -timeout 90m $(or $(ARGS),./...); \
	status=$$?; if cat "$$races"/* 2>/dev/null; then exit 1; fi; exit $$status

# Needs PostgreSQL's programs on the PATH.
test-postgres: tools $(TEMPORAL_SERVER)/server
	TEMPORAL_SERVER="$(abspath $(TEMPORAL_SERVER))" dev/postgres/run go test -count 1 -timeout 40m ./tests $(ARGS)

# Needs Chromium. With ARGS="-screenshot $PWD/docs/repair.png" it renews the manual's picture.
test-ui: tools
	go test -vet=off -tags ui -count 1 ./tests/ui $(ARGS)

# Needs redfishtool, with which it checks the stand-in for BMCs.
test-redfish:
	go test -vet=off -tags redfish -count 1 -run Redfishtool ./dev/internal/fakebmc

# Needs QEMU and the programs that build its guest, and names those that are missing.
test-node: tools
	go test -vet=off -tags node -count 1 -v -timeout 90m ./dev/node $(ARGS)

# Builds the last release, so the clone must have that commit.
test-upgrade: tools
	go test -vet=off -tags upgrade -count 1 -timeout 20m -run LastRelease ./tests $(ARGS)

test-alerts:
	promtool=$$($(GET) promtool) && cd k8s/monitoring && \
	"$$promtool" check rules alerts.yaml && "$$promtool" test rules alerts_test.yaml

bench: tools
	go test -run '^$$' -bench . -benchtime 1x -p 1 -timeout 1h ./tests ./dev/internal/simhost
	go test -run '^$$' -bench . ./internal/host/kernlog

LONG := go test ./tests -vet=off -tags soak -count 1 -v -timeout 0

soak: tools
	$(LONG) -run InASoak -seed $(or $(SEED),1) -faults $(or $(FAULTS),1000) -hosts 12

guards: tools
	$(LONG) -run WhenAGuardIsRemoved

# Needs TRACE=path. With ARGS="-plot $PWD/docs/trace.svg" it renews the manual's plot.
replay: tools
	$(LONG) -run OfATrace -fault-trace "$(abspath $(TRACE))" $(ARGS)

demo: build
	./gpuward demo $(ARGS)

# For this machine's architecture only: the binary needs cgo.
dist:
	rm -rf dist
	go build -ldflags='-s -w' -o dist/gpuward .
	tar -czf dist/gpuward-$(VERSION)-linux-$$(go env GOARCH).tar.gz LICENSE -C dist gpuward
	helm=$$($(GET) helm) && "$$helm" package k8s/chart --version $(VERSION) --app-version $(VERSION) --destination dist
	cd dist && sha256sum *.tar.gz *.tgz > SHA256SUMS

$(WORKFLOWCHECK):
	GOBIN="$(CURDIR)/$(@D)" go install go.temporal.io/sdk/contrib/tools/workflowcheck@$(WORKFLOWCHECK_VERSION)

$(TEMPORAL_SERVER)/server:
	GOBIN="$(CURDIR)/$(@D)" go install go.temporal.io/server/cmd/tools/sql@$(TEMPORAL_VERSION) go.temporal.io/server/cmd/server@$(TEMPORAL_VERSION)
