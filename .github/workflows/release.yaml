name: Release artifacts

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make dist
      - name: Check that the tag is the version of both
        run: ls "dist/kubehangar-${GITHUB_REF_NAME#v}-py3-none-any.whl" "dist/hangar-${GITHUB_REF_NAME#v}.tgz"
      - uses: actions/upload-artifact@v4
        with:
          name: hangar-${{ github.ref_name }}
          path: dist/
          if-no-files-found: error
