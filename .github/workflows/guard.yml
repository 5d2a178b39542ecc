# This trigger runs the base branch's copy of this file, so a pull request can't turn the check off.
# The request's files are listed, and never checked out or run.
name: Guard
on: pull_request_target
permissions:
  contents: read
jobs:
  guard:
    if: github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: |
          git fetch origin "pull/$NUMBER/head"
          scripts/check-pull-request HEAD "$COMMIT"
        env:
          NUMBER: ${{ github.event.pull_request.number }}
          COMMIT: ${{ github.event.pull_request.head.sha }}
