# Tools are installed under .tools. Only Go is needed for build and test.
TOOLS := $(CURDIR)/.tools
export PATH := $(TOOLS)/conda/bin:$(PATH)
# The linter caches findings with absolute paths, so a cache shared with another
# checkout reports that checkout's files, and cannot tell that they are generated.
export GOLANGCI_LINT_CACHE := $(TOOLS)/lint-cache

CONTROLLER_GEN := sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0
DEADCODE := golang.org/x/tools/cmd/deadcode@v0.40.0
OPENAPI_GEN = k8s.io/kube-openapi/cmd/openapi-gen@$(shell go list -m -f '{{.Version}}' k8s.io/kube-openapi)
PROGRAMS := kubernetes-client=1.34.3 kubernetes-server=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16 golangci-lint=2.12.2 \
	opentofu=1.11.5 terraform=1.15.5 terraform-provider-kubernetes=3.1.0
# A prefix holds one version of a package, so the provider's previous major version gets its own.
OLDER_PROGRAMS := terraform-provider-kubernetes=2.38.0
TYPESCRIPT_VERSION := 5.9.3
TYPESCRIPT := $(TOOLS)/typescript-$(TYPESCRIPT_VERSION)
MICROMAMBA ?= micromamba

# docs/get-started/install.md describes these.
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST ?= dist
PORTABLE ?= true

# docs/internals/testing.md describes these.
RACED ?= ./...
SEED ?= 0
KILLS ?= 200
GAMES ?= 12
FUZZ_TIME ?= 1m
FUZZED ?= $(sort $(dir $(shell grep -rl '^func Fuzz' internal)))

OPENAPI_PACKAGES := \
	$(addprefix k8s.io/api/,$(addsuffix /v1,admissionregistration apps authentication authorization batch certificates coordination core events networking rbac)) \
	$(addprefix k8s.io/apimachinery/pkg/,api/resource apis/meta/v1 runtime util/intstr) \
	k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1

# These long tests start their own servers, whatever the shared one runs on.
OWN_SERVERS := AgentGuide|WorkloadsGuide|Crash|ThousandTenants|DeletionReturns|BadStart
# These spend their time in Terraform's provider, which cannot tell the engines apart.
TERRAFORM_RUNS := ^TestTerraform
# The other packages have no shared server.
SHARED_SERVER_TESTS = $(filter-out %/faults %/history %/install %/growth %/operator %/agent %/connect %/workloads %/console %/transfer %/monitoring,$(shell go list ./test/...))

.PHONY: build dist test race soak fuzz bench lint generate tools

# kubectl's packages can load plugins, for which a build with cgo would keep and export every symbol.
build: ## Build bin/coppice.
	go build -tags kustomize_disable_go_plugin_support -o bin/coppice ./cmd/coppice

dist: ## Build the release archives and their checksums.
	go run ./internal/app/release -version '$(VERSION)' -o '$(DIST)' -portable=$(PORTABLE) $(PLATFORMS)

test: ## Run every test, then the black-box tests again through a proxy, on two shards with external etcds.
	go test -timeout 20m ./...
	COPPICE_TEST_ETCD=external COPPICE_TEST_SHARDED=true go test -timeout 20m -skip '$(OWN_SERVERS)|$(TERRAFORM_RUNS)' $(SHARED_SERVER_TESTS)
	@test -e $(TOOLS)/conda/installed || echo 'SKIPPED: the tests that drive kubectl, kube-apiserver, etcd, Helm and Terraform. "make tools" installs those.' >&2

# Many tests kill their servers and never see an exit code, so every process reports its races to a file.
race: ## Run the tests, and the servers that they start, under the race detector.
	rm -rf $(TOOLS)/races && mkdir -p $(TOOLS)/races
	GORACE='log_path=$(TOOLS)/races/race' go test -race -count 1 -timeout 60m $(RACED); status=$$?; \
		if cat $(TOOLS)/races/race.* 2>/dev/null; then exit 1; fi; exit $$status

soak: ## Run the fault tests at length, with a new seed.
	go test -v -timeout 60m ./test/faults -parallel 3 -seed $(SEED) -kills $(KILLS) -games $(GAMES)
	go test -v -timeout 60m ./test/agent -run TestAgent/soak -seed $(SEED) -kills $(KILLS)
	go test -v -timeout 60m ./test/transfer -run TestEitherShardIsKilled -seed $(SEED) -kills $(KILLS)

# "go test -fuzz" would instrument, and so compile again, every dependency.
fuzz: ## Fuzz each parser for FUZZ_TIME. An input that fails is saved under the package's testdata.
	set -e; for package in $(FUZZED); do \
		go test -c -gcflags=-d=libfuzzer -o $(TOOLS)/fuzz/test ./$$package; \
		for target in $$($(TOOLS)/fuzz/test -test.list '^Fuzz'); do \
			echo "$$package $$target"; \
			(cd $$package && $(TOOLS)/fuzz/test -test.run '^$$' -test.fuzz "^$$target$$" -test.fuzztime $(FUZZ_TIME) -test.fuzzcachedir $(TOOLS)/fuzz/$$package); \
		done; \
	done

bench: ## Measure the figures in docs/performance.md.
	go test -run '^$$' -bench . -benchtime 1x -timeout 4h ./bench -chart $(CURDIR)/docs/scale.svg

# The names that apis and coppicetest export are for other modules, so only internal is searched for dead code.
lint: tools $(TOOLS)/bin/deadcode ## Type-check and lint all code, tests too, and find functions that nothing calls.
	go vet ./...
	golangci-lint run ./...
	$(TYPESCRIPT)/bin/node $(TYPESCRIPT)/lib/node_modules/typescript/bin/tsc --project internal/app/console
	dead=$$($(TOOLS)/bin/deadcode -test -filter '^github.com/coppice-dev/coppice/internal/' ./...) && echo "$$dead" && test -z "$$dead"

generate: $(TOOLS)/bin/controller-gen $(TOOLS)/bin/openapi-gen ## Remake the generated files.
	$(TOOLS)/bin/controller-gen object paths=./apis/... paths=./internal/resources/crdtypes paths=./internal/app/operator/v1alpha1
	rm -f internal/kinds/schemas/*.yaml deploy/chart/definitions/*.yaml
	$(TOOLS)/bin/controller-gen crd paths=./apis/... output:crd:dir=internal/kinds/schemas
	$(TOOLS)/bin/controller-gen crd paths=./internal/app/operator/v1alpha1 paths=./internal/app/agent/v1alpha1 \
		output:crd:dir=deploy/chart/definitions
	for file in internal/kinds/schemas/*.yaml deploy/chart/definitions/*.yaml; do \
		{ echo '# Code generated by make generate. DO NOT EDIT.'; tail -n +2 $$file; } > $$file.tmp && mv $$file.tmp $$file; done
	cp deploy/chart/definitions/syncagent.kcp.io_publishedresources.yaml internal/app/cli/connections/zz_generated.crd.yaml
	for name in policy roles; do \
		{ echo '# Code generated by make generate. DO NOT EDIT.'; cat internal/app/agent/rights/$$name.yaml; } \
		> deploy/chart/agent/$$name.yaml; done
	$(TOOLS)/bin/openapi-gen --output-dir internal/resources/builtin/openapi --output-file zz_generated.openapi.go \
		--output-pkg github.com/coppice-dev/coppice/internal/resources/builtin/openapi \
		--go-header-file /dev/null --report-filename /dev/null $(OPENAPI_PACKAGES)

tools: $(TOOLS)/conda/installed $(TYPESCRIPT)/bin/tsc ## Install the real programs that some tests drive, and the linter.

$(TOOLS)/conda/installed: Makefile
	@command -v $(MICROMAMBA) >/dev/null || { echo 'make tools needs micromamba on the PATH' >&2; exit 1; }
	rm -rf $(TOOLS)/conda
	$(MICROMAMBA) create --quiet --yes --prefix $(TOOLS)/conda --override-channels --channel conda-forge $(PROGRAMS)
	$(MICROMAMBA) create --quiet --yes --prefix $(TOOLS)/conda/older --override-channels --channel conda-forge $(OLDER_PROGRAMS)
	touch $@

$(TYPESCRIPT)/bin/tsc:
	$(MICROMAMBA) create --quiet --yes --prefix $(TYPESCRIPT) --override-channels --channel conda-forge typescript=$(TYPESCRIPT_VERSION)

$(TOOLS)/bin/controller-gen:
	GOBIN=$(TOOLS)/bin go install $(CONTROLLER_GEN)

$(TOOLS)/bin/deadcode:
	GOBIN=$(TOOLS)/bin go install $(DEADCODE)

$(TOOLS)/bin/openapi-gen:
	GOBIN=$(TOOLS)/bin go install $(OPENAPI_GEN)
