# Runs each test on the cheapest machine that can run it. It expects runners that are labelled with the
# machines' names, and you must add a step that installs disttest.
on: push
jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v6
      - id: plan
        run: |
          matrix=$(disttest plan --suite train --machine t4x4 --machine a10gx4 --check --format github)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"
  test:
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.machine }}
    steps:
      - uses: actions/checkout@v6
      - run: printenv IDS | disttest run --suite "$SUITE" --expect "$EXPECT" --ids-from -
        env:
          SUITE: ${{ matrix.suite }}
          EXPECT: ${{ matrix.expect }}
          IDS: ${{ matrix.ids }}
