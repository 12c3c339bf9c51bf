#!/bin/sh
# One shard of a disttest run. Started again, it carries on where it stopped.
out=/recorded/project/stored/slurm/shards/$SLURM_ARRAY_TASK_ID
exec >>"$out/slurm.log" 2>&1
echo "disttest: job ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID started on $SLURMD_NODENAME"
: >"$out/exit-code"
# Slurm signals disttest too. Outlive it, to record how it ended.
trap : TERM
if grep -qs '^{"plan"' "$out/journal.jsonl"; then
    set -- --resume "$out"
else
    set -- --shard "$SLURM_ARRAY_TASK_ID/2" --out "$out" -j 1
fi
export DISTTEST_SPLIT_FILE=/recorded/project/stored/slurm/slurm/split.json
cd /recorded/project && /recorded/python -m disttest run --executor local --junit "$out/junit.xml" "$@"
code=$?
echo $code >"$out/exit-code"
exit $code
