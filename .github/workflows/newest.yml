# transformers has a release about every week. This shows when the bound in pyproject.toml can be raised.
name: newest transformers

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install ".[test]"
      # pip warns that this is past the bound, and installs it.
      - run: python -m pip install --upgrade --upgrade-strategy eager transformers jinja2
      - run: python -m pytest
      - name: The bound admits the newest release
        run: python -m pip check
