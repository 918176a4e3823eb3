# On your own server, with a worker that has Shotcaller installed:
#   prefect worker start --pool shotcaller --type process --limit 1
#   prefect deploy --all
# `shotcaller serve` uses this same file.
name: shotcaller

# Nothing is pulled: the dotted entrypoints are imported from the installed package.
pull: []

deployments:
  - name: benchmark
    entrypoint: flows.benchmark.benchmark
    work_pool: &pool
      name: shotcaller
      job_variables:
        env:
          DO_NOT_TRACK: "1"
          HF_HUB_DISABLE_TELEMETRY: "1"

  - name: dataset
    entrypoint: flows.benchmark.dataset
    work_pool: *pool

  - name: study
    entrypoint: flows.study.study
    work_pool: *pool

  - name: nightly
    entrypoint: flows.nightly.nightly
    work_pool: *pool
    # Choose the experiment and the time, give both the same time zone, and set `active` to true.
    parameters:
      experiment: demo
      timezone: UTC
    schedules:
      - slug: nightly
        cron: "0 2 * * *"
        timezone: UTC
        active: false
