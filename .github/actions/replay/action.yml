name: Replay ggmlcap receipts
description: Checks that committed receipts still plan, run and give their numbers, and adds a summary to the job page.
inputs:
  receipts:
    description: Receipt files or folders, one a line.
    required: true
  backend:
    description: auto, metal, cuda or cpu. Only auto falls back.
    default: auto
  plan-only:
    description: Set to true to ask only the planner, which needs no device and no input files.
    default: "false"
  data:
    description: The folder that holds the files that the receipts name.
    default: ""
  max-slowdown:
    description: Fail an op that takes over this many times its recorded time on the same device model.
    default: ""
  junit:
    description: Where to write JUnit XML.
    default: ""
runs:
  using: composite
  steps:
    # setup-go would change the Go of the caller's later steps, so it runs only if they have none.
    - id: go
      shell: bash
      run: echo "path=$(command -v go)" >> "$GITHUB_OUTPUT"
    - if: steps.go.outputs.path == ''
      uses: actions/setup-go@v7
      with:
        go-version: "1.27"
        cache: false
    - name: Build ggmlcap
      shell: bash
      env:
        CGO_ENABLED: "0"
        GOTOOLCHAIN: auto
      run: go build -C "$GITHUB_ACTION_PATH/../../.." -buildvcs=false -o "$RUNNER_TEMP/ggmlcap" ./cmd/ggmlcap
    - name: Replay
      shell: bash
      # Inputs arrive as variables, so that the shell never reads them as code.
      env:
        RECEIPTS: ${{ inputs.receipts }}
        BACKEND: ${{ inputs.backend }}
        PLAN_ONLY: ${{ inputs.plan-only }}
        DATA: ${{ inputs.data }}
        MAX_SLOWDOWN: ${{ inputs.max-slowdown }}
        JUNIT: ${{ inputs.junit }}
      run: |
        args=(--backend="$BACKEND" --data="$DATA" --junit="$JUNIT" --summary="$GITHUB_STEP_SUMMARY")
        if [ "$PLAN_ONLY" != false ]; then args+=(--plan-only="$PLAN_ONLY"); fi
        if [ -n "$MAX_SLOWDOWN" ]; then args+=(--max-slowdown="$MAX_SLOWDOWN"); fi
        args+=(--)
        while IFS= read -r path; do
          if [ -n "$path" ]; then args+=("$path"); fi
        done <<< "$RECEIPTS"
        "$RUNNER_TEMP/ggmlcap" replay "${args[@]}"
