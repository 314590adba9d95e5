version: "2"

run:
  tests: true
  build-tags: [ui, soak, node, upgrade, redfish]
  allow-serial-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - forbidigo
    - funlen
    - gocognit
    - gocritic
    - intrange
    - lll
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    depguard:
      rules:
        plugin:
          deny:
            - pkg: k8s.io/kubectl
              desc: it links the plugin package, which breaks go-nvml; use the Eviction API
            - pkg: helm.sh/helm
              desc: it links the plugin package, which breaks go-nvml; run helm as a program
    exhaustive:
      default-signifies-exhaustive: true
    lll:
      line-length: 150
    forbidigo:
      forbid:
        - pattern: ^time\.Sleep$
          msg: wait for a condition
        - pattern: ^[tb]\.Skip(f|Now)?$
          msg: a test that cannot run fails, and says what it needs
    funlen:
      lines: 60
      statements: 40
    gocognit:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Remove and printing
    rules:
      - path-except: _test\.go
        linters: [forbidigo]
      - path: _test\.go # tables are long
        linters: [funlen, lll]
      - source: "^\\s*// \\+kubebuilder:" # a marker is one line
        linters: [lll]
      - path: (^|/)internal/ # only what users import must have a comment on every name
        linters: [revive]
        text: "^exported: exported .* should have comment"

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/gpuward/gpuward

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
