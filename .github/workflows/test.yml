name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    name: Linux, with lint and types
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .scripts/test

  tests:
    name: ${{ matrix.os }}, ${{ matrix.resolution }} versions
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: windows-latest, python: "3.12", resolution: highest}
          - {os: macos-latest, python: "3.12", resolution: highest}
          - {os: ubuntu-latest, python: "3.14", resolution: highest}
          - {os: ubuntu-latest, python: "3.11", resolution: lowest-direct}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # A display, Qt's libraries and, on Windows, an OpenGL that is new enough for napari.
      - uses: pyvista/setup-headless-display-action@v4
        with:
          qt: true
      - run: python -m pip install uv
      - run: uv pip install --system --resolution ${{ matrix.resolution }} --editable ".[anndata,gui,formats,test]"
      - run: python -m pytest -q
