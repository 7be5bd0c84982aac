version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errchkjson
    - errorlint
    - gocritic
    - lll
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unused
    - usestdlibvars
  settings:
    lll:
      line-length: 140
      tab-width: 4
    misspell:
      ignore-rules: [creater] # as the libraries spell it
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-return
        - name: receiver-naming
        - name: unused-parameter
        - name: var-naming
  exclusions:
    rules:
      # The comments of API types are the descriptions in their schemas, where a line break would show.
      - {linters: [lll], path: 'v1alpha[0-9]/', source: '^\s*//'}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/coppice-dev/coppice]
