# transformers has a release about every week. This compares tokpool with the newest, and offers the new record.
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
      - run: python -m pip install -e ".[test]"
      - run: python -m pip install --upgrade --upgrade-strategy eager transformers jinja2
      - run: python tools/qualify.py
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: record
          path: python/tokpool/_fingerprints/record.json
      - if: always()
        run: python -m pytest
