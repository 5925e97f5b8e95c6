version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - thelper
    - unconvert
    - unparam
    - usetesting
  settings:
    staticcheck:
      # GGUF's type names have underscores.
      checks: [all, -ST1003]
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: receiver-naming
        - name: superfluous-else
        - name: unused-parameter
  exclusions:
    rules:
      # These are the bodies of subtests, not helpers.
      - linters: [thelper]
        source: 'func\(t \*testing\.T|^func \(s \*suite\) \w+\(t \*testing\.T\) \{'
formatters:
  enable:
    - gofmt
    - goimports
