name: Other environments

# The tox environments that .ci/run leaves out or runs only in part. The one for real GPUs is in nightly-gpu.yml.
on:
  schedule:
    - cron: "43 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tox:
    name: ${{ matrix.environment }}
    runs-on: ubuntu-latest
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        environment: [simulated, ray231, ray244, ray249, ray255, ray260, ray-latest, libraries, submission, oldest-nvml]
        python: ["3.11"]
        include:
          - {environment: py310, python: "3.10"}
          - {environment: py313, python: "3.13"}
          - {environment: oldest, python: "3.10"}
    env:
      # torch's CPU build, as the CUDA build would fill the runner's disk.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      TOXENV: ${{ matrix.environment }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}

      # The tests of clusters skip unless root may make namespaces, so this step fails if it may not. The trace of a
      # run's connections needs strace.
      - name: Prepare the runner
        run: |
          sudo unshare --net --mount --uts --pid --fork true
          sudo apt-get update -qq
          sudo apt-get install -qq -y strace iproute2
          python -m pip install tox

      - name: Run the environment
        run: sudo --preserve-env env "PATH=$PATH" tox
