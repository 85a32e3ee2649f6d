name: MCP contracts

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 6 * * *"

permissions:
  contents: read

jobs:
  # Safe for forks: it starts no server, runs nothing from the branch and needs no secret.
  review:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: OWNER/toolkeel@COMMIT
        with:
          # The checkout is a merge, whose first parent is the base branch.
          args: check --offline --base HEAD^1

  # Starts the configured commands with secrets, so it runs only on what has been merged.
  drift:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      security-events: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: toolkeel
        uses: OWNER/toolkeel@COMMIT
        env:
          CRM_TOKEN: ${{ secrets.CRM_TOKEN }}
      - if: ${{ !cancelled() && steps.toolkeel.outputs.sarif }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.toolkeel.outputs.sarif }}
