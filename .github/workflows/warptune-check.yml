# To use this in your own repository, copy it beside a warptune.toml and change the Install step.
# Variables: WARPTUNE_RUNNER is the label of a runner with a GPU, and WARPTUNE_URL the team's server.
# Secret: WARPTUNE_TOKEN, from `warptune token create ci --scope ci`.
name: warptune check

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: ${{ vars.WARPTUNE_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 60
    env:
      # A fork's pull request gets no secret, so it goes without the server.
      WARPTUNE_URL: ${{ secrets.WARPTUNE_TOKEN && vars.WARPTUNE_URL || '' }}
      WARPTUNE_TOKEN: ${{ secrets.WARPTUNE_TOKEN }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # for the base revision
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install --constraint constraints.txt --editable .
      - name: Check
        env:
          BEFORE: ${{ github.event.before }}
        run: |
          against=() # the history, which only a server keeps between jobs
          if [[ $GITHUB_EVENT_NAME == pull_request ]]; then
            against=(--base HEAD^) # it is checked out merged, with its base as the first parent
          elif [[ -z $WARPTUNE_URL ]] && git cat-file -e "$BEFORE^{commit}"; then
            against=(--base "$BEFORE")
          fi
          code=0
          warptune check "${against[@]}" --markdown "$GITHUB_STEP_SUMMARY" --junit warptune-junit.xml || code=$?
          if ((code == 3)); then
            echo "::warning::warptune check was inconclusive: see the job's summary."
          else
            exit "$code"
          fi
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: warptune-junit
          path: warptune-junit.xml
