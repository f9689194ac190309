# nightlap's deployments, for those who manage theirs with `prefect deploy --all`.
# `nightlap deploy` makes the same ones from a suite, and is the shorter way.
#
# The pools must exist: prefect work-pool create NAME --type process, for cpu, gpu and warehouse.
# To measure your own suite, set `suite` to its path on the agents, relative to their --root.
# The schedule is this file's own, whatever the suite's [schedule] says.
name: nightlap

# The flows come from the installed package, so there is no code to fetch.
pull: []

definitions:
  suite: &suite null
  nights: &nights
    - cron: "0 2 * * *"
      timezone: UTC
  heartbeats: &heartbeats
    env:
      PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"
  cpu: &cpu
    name: cpu
    tags: [nightlap]
    parameters: { suite: *suite, agent: cpu, pool: cpu }
    work_pool: { name: cpu, work_queue_name: cpu, job_variables: *heartbeats }
  gpu: &gpu
    name: gpu
    tags: [nightlap]
    parameters: { suite: *suite, agent: gpu, pool: gpu }
    work_pool: { name: gpu, work_queue_name: gpu, job_variables: *heartbeats }

deployments:
  - <<: *cpu
    entrypoint: nightlap.flows.nightly.nightly
    schedules: *nights
  - <<: *gpu
    entrypoint: nightlap.flows.nightly.nightly
    schedules: *nights
  - <<: *cpu
    entrypoint: nightlap.flows.bisect.bisect
  - <<: *gpu
    entrypoint: nightlap.flows.bisect.bisect
  - name: warehouse
    tags: [nightlap]
    entrypoint: nightlap.flows.publish.publish
    parameters: { suite: *suite }
    work_pool: { name: warehouse, work_queue_name: warehouse, job_variables: *heartbeats }
    schedules:
      - cron: "30 * * * *"
        timezone: UTC
