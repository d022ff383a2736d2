# What `tokenmill deploy` does, the Prefect way. Name your recipe and schedule below, then run:
#
#   RECIPE=/data/wiki.yaml prefect deploy --prefect-file infra/prefect.yaml --all
#
# The pool, and the automations that pick up a killed run, are made by `tokenmill serve` or `tokenmill worker`.
name: tokenmill
pull: []  # the flow is installed on the workers

deployments:
  - name: nightly
    entrypoint: tokenmill.flows.prepare
    description: Builds the recipe, redoing only what changed since the last run.
    tags: [tokenmill]  # the automations look for this tag
    concurrency_limit: 1
    parameters:
      recipe: "{{ $RECIPE }}"
    schedules:
      - cron: 0 2 * * *
        timezone: UTC
    work_pool:
      name: tokenmill-cpu
      job_variables:
        env:
          PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"
