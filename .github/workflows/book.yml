# Tests every change. From main, it also publishes the site; see book/publishing.md.
name: Book

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions: {}

concurrency:
  group: book-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    env:
      CHROMIUM: google-chrome # It comes with the runner.
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version

      - name: Cache the data sets and pretrained models
        uses: actions/cache@v5
        with:
          path: |
            ~/.cache/dgkit
            ~/.cache/huggingface
          key: data-${{ hashFiles('dgkit/data/**/*.py', 'constraints.txt') }}
          restore-keys: data-

      - run: make test

      - name: Build the site with its buttons and its PDF
        run: >-
          .venv/bin/dgkit build --pdf --out _build/pages
          --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --revision "$GITHUB_SHA"

      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/pages
          retention-days: 7

  # Colab and Binder open only files in a repository. So the site's notebooks, which hold
  # its address, become the one commit of the branch `launch`.
  launch:
    if: github.ref == 'refs/heads/main'
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: github-pages

      - name: Replace the branch
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tar -xf artifact.tar ./launch
          cd launch
          git init --quiet --initial-branch launch
          git add .
          git -c user.name="github-actions[bot]" \
            -c user.email="github-actions[bot]@users.noreply.github.com" \
            commit --quiet --message "Notebooks of $GITHUB_SHA"
          gh auth setup-git
          git push --force "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" launch

  pages:
    needs: launch
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
