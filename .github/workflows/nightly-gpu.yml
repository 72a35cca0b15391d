name: Nightly GPU

# Give the runner to a private repository only. In a public one, a fork's pull request can bring a workflow of its
# own that asks for the runner, whatever triggers this file has.
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly-gpu

jobs:
  gpu:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 90
    env:
      # Repository variables. Unset, every scenario that names no card must run, on the newest torch.
      PLACEMENT_MAX_GPUS: ${{ vars.PLACEMENT_MAX_GPUS || 1024 }}
      PLACEMENT_TORCH: ${{ vars.PLACEMENT_TORCH || 'torch' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Install tox
        run: |
          python -m venv "$RUNNER_TEMP/tox"
          "$RUNNER_TEMP/tox/bin/pip" install tox

      - name: Run the scenarios and the hardware tests
        run: |
          "$RUNNER_TEMP/tox/bin/tox" -e gpu

      - name: Publish the summary
        if: always()
        env:
          STATUS: ${{ job.status }}
        run: |
          echo "The whole job, hardware tests included: **$STATUS**" >> "$GITHUB_STEP_SUMMARY"
          if [ -f placement-results/summary.md ]; then
            cat placement-results/summary.md >> "$GITHUB_STEP_SUMMARY"
          fi

      - name: Keep the evidence
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: placement-results
          path: placement-results/
          retention-days: 30

      - name: Keep the hardware tests' runs
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: placement-recordings
          path: placement-recordings/
          retention-days: 30
