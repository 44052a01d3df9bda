version: "2"
run:
  build-tags: [heavy, dist]
  timeout: 15m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # Imports point one way, as CONTRIBUTING.md shows. Each rule lists what its layer may import of this module.
    depguard:
      rules:
        api-and-platform:
          files: ["**/pkg/api/**", "**/pkg/internal/platform/**", "**/pkg/internal/version/**", "**/pkg/internal/problem/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/etcdpivot/etcdpivot/pkg/api
            - github.com/etcdpivot/etcdpivot/pkg/internal/problem
            - github.com/etcdpivot/etcdpivot/pkg/internal/platform
            - github.com/etcdpivot/etcdpivot/pkg/internal/version
          deny:
            - pkg: github.com/etcdpivot/etcdpivot/pkg
              desc: the lowest layer knows nothing of the rest
        state:
          files: ["**/pkg/internal/state/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/etcdpivot/etcdpivot/pkg/api
            - github.com/etcdpivot/etcdpivot/pkg/internal/problem
            - github.com/etcdpivot/etcdpivot/pkg/internal/platform
            - github.com/etcdpivot/etcdpivot/pkg/internal/version
            - github.com/etcdpivot/etcdpivot/pkg/internal/state
          deny:
            - pkg: github.com/etcdpivot/etcdpivot/pkg
              desc: the formats depend on no logic
        plan:
          files: ["**/pkg/internal/plan/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/etcdpivot/etcdpivot/pkg/api
            - github.com/etcdpivot/etcdpivot/pkg/internal/problem
            - github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail
            - github.com/etcdpivot/etcdpivot/pkg/internal/state
            - github.com/etcdpivot/etcdpivot/pkg/internal/plan
          deny:
            - pkg: github.com/etcdpivot/etcdpivot/pkg
              desc: decisions rest on the state alone
            - pkg: os
              desc: decisions have no I/O and no goroutines
            - pkg: io
              desc: decisions have no I/O and no goroutines
            - pkg: context
              desc: decisions have no I/O and no goroutines
            - pkg: sync
              desc: decisions have no I/O and no goroutines
            - pkg: net$
              desc: decisions have no I/O and no goroutines
        transport:
          files: ["**/pkg/internal/transport/**", "**/pkg/internal/pki/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/etcdpivot/etcdpivot/pkg/api
            - github.com/etcdpivot/etcdpivot/pkg/internal/problem
            - github.com/etcdpivot/etcdpivot/pkg/internal/platform
            - github.com/etcdpivot/etcdpivot/pkg/internal/version
            - github.com/etcdpivot/etcdpivot/pkg/internal/state
            - github.com/etcdpivot/etcdpivot/pkg/internal/plan
            - github.com/etcdpivot/etcdpivot/pkg/internal/pki
            - github.com/etcdpivot/etcdpivot/pkg/internal/transport
          deny:
            - pkg: github.com/etcdpivot/etcdpivot/pkg
              desc: the transport knows none of its users
        parts:
          files: ["**/pkg/internal/backup/**", "**/pkg/internal/controller/**", "**/pkg/internal/deploy/**", "**/pkg/internal/doctor/**", "**/pkg/internal/etcd/**", "**/pkg/internal/gateway/**", "**/pkg/internal/migrate/**", "**/pkg/internal/publisher/**", "!$test"]
          deny:
            - pkg: github.com/etcdpivot/etcdpivot/pkg/internal/admin
              desc: a part knows none of its users
            - pkg: github.com/etcdpivot/etcdpivot/pkg/internal/agent
              desc: a part knows none of its users
            - pkg: github.com/etcdpivot/etcdpivot/pkg/cli
              desc: a part knows none of its users
            - pkg: github.com/etcdpivot/etcdpivot/pkg/installer
              desc: a part knows none of its users
        agent:
          files: ["**/pkg/internal/agent/**", "!$test"]
          deny:
            - pkg: github.com/etcdpivot/etcdpivot/pkg/internal/admin
              desc: the agent runs without the commands
            - pkg: github.com/etcdpivot/etcdpivot/pkg/cli
              desc: the agent runs without the commands
            - pkg: github.com/etcdpivot/etcdpivot/pkg/installer
              desc: the agent runs without the commands
        admin:
          files: ["**/pkg/internal/admin/**", "!$test"]
          deny:
            - pkg: github.com/etcdpivot/etcdpivot/pkg/internal/agent
              desc: a workflow reaches an agent only through the transport
            - pkg: github.com/etcdpivot/etcdpivot/pkg/cli
              desc: a workflow reaches an agent only through the transport
            - pkg: github.com/etcdpivot/etcdpivot/pkg/installer
              desc: a workflow reaches an agent only through the transport
            - pkg: github.com/spf13
              desc: flags are parsed in pkg/cli
        etcd-server:
          files: ["**/pkg/**", "!**/pkg/internal/etcd/**", "!**/pkg/internal/backup/**", "!$test"]
          deny:
            - pkg: go.etcd.io/etcd/server
              desc: only etcd/ and the reader of snapshots know etcd's insides
    misspell:
      mode: restricted
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # Endpoints are deprecated, but they are what installers read.
      - linters: [staticcheck]
        text: "SA1019: corev1\\.Endpoint"
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
