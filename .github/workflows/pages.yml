name: Pages

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    env:
      EDITION: ${{ vars.CIRCUITBOOK_EDITION || 'full' }}
      SITE: ${{ vars.CIRCUITBOOK_EDITION == 'student' && '_build/student/html' || '_build/html' }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/install
      - name: Give the book this repository's address, unless _config.yml has one
        run: |
          if [ -z "$(yq '.repository.url // ""' _config.yml)" ]; then
            export URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
            yq --inplace '.repository.url = strenv(URL) | .repository.branch = strenv(GITHUB_REF_NAME)' _config.yml
          fi
      - uses: actions/cache@v6 # the build itself decides which of these runs still hold
        with:
          path: _build/runs
          key: runs-${{ hashFiles('requirements.txt') }}-${{ github.sha }}
          restore-keys: runs-${{ hashFiles('requirements.txt') }}-
      - name: Execute the notebooks with papermill, and render the site
        run: circuitbook build --edition "$EDITION" --jobs 2
      - name: Visit every page
        run: |
          playwright install --with-deps chromium
          CIRCUITBOOK_SITE="$SITE" pytest tests/publishing/test_every_page.py
      - uses: actions/upload-pages-artifact@v5
        with:
          path: ${{ env.SITE }}

  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
