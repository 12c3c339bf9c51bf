# Copy to .github/workflows/distributed.yml. It expects:
# - self-hosted runners whose Python has torch and disttest, with the labels that the repository
#   variables CUDA_RUNNER and ROCM_RUNNER name;
# - version 2.327.1 or later of GitHub's runner on them, for actions that use Node 24;
# - disttest in requirements-ci.txt, by git URL or path;
# - `suites`, and optionally `timings`, in configs/disttest.yaml.
name: Distributed tests

on:
  # Not pull_request: in a public repository that would run strangers' code on your GPUs.
  # A pull request from a branch of this repository shows the checks of that branch's last push.
  push:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    if: github.event_name != 'schedule'
    strategy:
      fail-fast: false
      matrix:
        platform: [cuda, rocm]
        shard: [1, 2, 3, 4]
    runs-on: ${{ matrix.platform == 'cuda' && vars.CUDA_RUNNER || vars.ROCM_RUNNER }}
    timeout-minutes: 60
    env:
      PLATFORM: ${{ matrix.platform }}
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v6
        with:
          # All commits, so that git can tell which of the history's runs come before this code.
          fetch-depth: 0
      # A pull request's branch fails only on what is new. The trunk fails on anything.
      - uses: actions/cache/restore@v5
        id: history
        if: github.ref_name != github.event.repository.default_branch
        with:
          path: .disttest/history.db
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-
      - run: echo "BASELINE=--baseline=.disttest/history.db" >> "$GITHUB_ENV"
        if: steps.history.outputs.cache-matched-key
      - run: disttest run --shard "$SHARD/4" --expect "platform=$PLATFORM" --out "runs/$PLATFORM/$SHARD" ${BASELINE:+"$BASELINE"}
      # A run's journal has the values of pytest's options. If one is a secret, upload only runs/**/junit.xml.
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: run-${{ matrix.platform }}-${{ matrix.shard }}
          path: runs/
          overwrite: true

  merge:
    needs: test
    # Also after failures: this job is the one that notices an absent shard.
    if: ${{ !cancelled() && github.event_name != 'schedule' }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - uses: actions/cache/restore@v5
        id: history
        if: github.ref_name != github.event.repository.default_branch
        with:
          path: .disttest/history.db
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-
      - run: echo "BASELINE=--baseline=.disttest/history.db" >> "$GITHUB_ENV"
        if: steps.history.outputs.cache-matched-key
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements-ci.txt
      - uses: actions/download-artifact@v8
        with:
          pattern: run-*
          path: runs
          merge-multiple: true
      - run: disttest report runs/cuda --junit out/cuda.xml --html out/cuda.html --timings out/timings.json ${BASELINE:+"$BASELINE"}
      - run: disttest report runs/rocm --junit out/rocm.xml --html out/rocm.html ${BASELINE:+"$BASELINE"}
        if: ${{ !cancelled() }}
      - run: disttest parity out/rocm.xml out/cuda.xml --check --format markdown >> "$GITHUB_STEP_SUMMARY"
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: out/
          overwrite: true

  history:
    needs: test
    if: ${{ !cancelled() && github.event_name != 'schedule' && github.ref_name == github.event.repository.default_branch }}
    runs-on: ubuntu-latest
    # One at a time, so that each starts from the cache that the last one saved.
    concurrency:
      group: history
      # By default GitHub cancels a waiting job when the next arrives, and its runs would be lost.
      queue: max
    steps:
      - uses: actions/checkout@v6
        with:
          # All commits, so that git can tell which runs are of older ones.
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements-ci.txt
      - uses: actions/download-artifact@v8
        with:
          pattern: run-*
          path: runs
          merge-multiple: true
      # A cache cannot be changed, so each run saves a new one and restores the newest.
      - uses: actions/cache/restore@v5
        with:
          path: .disttest/history.db
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-
      - run: |
          disttest history add runs
          disttest history prune --keep 365
      - uses: actions/cache/save@v5
        with:
          path: .disttest/history.db
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
      - run: |
          disttest history changes --format markdown >> "$GITHUB_STEP_SUMMARY"
          disttest history page -o out/history.html
          cp .disttest/history.db out/
      # GitHub drops a cache that goes unused for a week; this copy can take its place.
      - uses: actions/upload-artifact@v7
        with:
          name: history
          path: out/
          overwrite: true

  unskip:
    if: github.event_name != 'push'
    strategy:
      fail-fast: false
      matrix:
        platform: [cuda, rocm]
    runs-on: ${{ matrix.platform == 'cuda' && vars.CUDA_RUNNER || vars.ROCM_RUNNER }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v6
      - run: disttest unskip --check --format markdown >> "$GITHUB_STEP_SUMMARY"
