#!/bin/sh
# The membership paper's tables and ablations, scaled down: perf/paper_tables.sh DATA OUT [PRESET]...
# DATA holds samples of the four data sets. CodeSearchNet's test functions stand in as members.
# In the environment, MODEL replaces the target, and SWEEP_OPTIONS adds options to each sweep.
set -eu
data_directory=$1
output_directory=$2
shift 2
bench="$(dirname "$0")/../bench"
for preset in ${*:-membership-table layers known losses}; do
    # The ablations use one set of non-members: the one that is hardest to tell from the members.
    non_members_option=--set=non_members=cosqa
    [ "$preset" = membership-table ] && non_members_option=
    "$bench" sweep --preset "$preset" --model "${MODEL:-FacebookAI/roberta-base}" --limit 200 \
        --data "$data_directory" --out "$output_directory" \
        --set partition=test --set max_tokens=64 --set rate=1e-3 $non_members_option ${SWEEP_OPTIONS:-}
done
"$bench" report "$output_directory" --out "$output_directory/report"
