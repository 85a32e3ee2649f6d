name: toolkeel
description: Compare MCP servers with toolkeel.lock, and show what changed on the pull request

inputs:
  args:
    description: A `check`, `lint` or `diff` command and its flags, split at whitespace
    default: check
  working-directory:
    description: The directory in which the command runs
    default: .

outputs:
  sarif:
    description: The path of the report as SARIF
    value: ${{ steps.run.outputs.sarif }}
  markdown:
    description: The path of the report as Markdown, for a comment
    value: ${{ steps.run.outputs.markdown }}

runs:
  using: composite
  steps:
    - id: source
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" key'
    - uses: actions/cache@v5
      with:
        path: ${{ runner.temp }}/toolkeel-install
        key: toolkeel-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.key }}
    - id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        TOOLKEEL_ARGS: ${{ inputs.args }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" run'
