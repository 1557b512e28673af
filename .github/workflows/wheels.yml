name: wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
        python: ["3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: PyO3/maturin-action@v1
        with:
          manylinux: "2_28"
          rustup-components: llvm-tools
          args: --release --pgo --locked --out dist --interpreter ${{ runner.os == 'Windows' && 'python' || format('python{0}', matrix.python) }}
      - if: matrix.python == '3.14t'
        run: python -m pip install "safetensors>=0.9.0rc1"
      - run: python -m pip install "$(echo dist/*.whl)[test]"
      - run: python -m pytest
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.os }}-${{ matrix.python }}
          path: dist

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - run: python -m pip install dist/*.tar.gz
      - run: tokpool check HuggingFaceTB/SmolLM2-135M-Instruct
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist
