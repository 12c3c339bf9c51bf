version: 1
suites: [all]
jobs: 1
junit: build/junit.xml
timings: stored/timings.json
executor: local
slurm: {partition: main, account: ml, gpus: 0, time: "0:05:00", shards: 2, cpus: 1, memory: 1M, sbatch_args: [--nice]}
