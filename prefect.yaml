# Written by `opik-gate prefect-yaml`. Deploy it with `prefect deploy --all`.
name: opik-gate
build:
- prefect.deployments.steps.run_shell_script:
    id: here
    script: pwd
pull: []
deployments:
- name: run
  entrypoint: opik_gate.flows.run.run
  tags:
  - opik-gate
  parameters:
    policy: '{{ $OPIK_GATE_POLICY }}'
  work_pool:
    name: opik-gate
    job_variables:
      env:
        OPIK_GATE_DIR: '{{ here.stdout }}'
- name: verify
  entrypoint: opik_gate.flows.verify.verify
  tags:
  - opik-gate
  parameters:
    policy: '{{ $OPIK_GATE_POLICY }}'
  work_pool:
    name: opik-gate
    job_variables:
      env:
        OPIK_GATE_DIR: '{{ here.stdout }}'
- name: capture
  entrypoint: opik_gate.flows.capture.capture
  tags:
  - opik-gate
  parameters:
    policy: '{{ $OPIK_GATE_POLICY }}'
  work_pool:
    name: opik-gate
    job_variables:
      env:
        OPIK_GATE_DIR: '{{ here.stdout }}'
- name: accept
  entrypoint: opik_gate.flows.accept.accept
  tags:
  - opik-gate
  parameters:
    policy: '{{ $OPIK_GATE_POLICY }}'
  work_pool:
    name: opik-gate
    job_variables:
      env:
        OPIK_GATE_DIR: '{{ here.stdout }}'
- name: nightly
  entrypoint: opik_gate.flows.nightly.nightly
  tags:
  - opik-gate
  parameters:
    policy: '{{ $OPIK_GATE_POLICY }}'
    record: true
    run: false
    pull: false
    projects: []
    all_projects: false
  concurrency_limit:
    limit: 1
    collision_strategy: CANCEL_NEW
  schedules:
  - cron: 0 3 * * *
    timezone: UTC
    slug: nightly
    active: true
  work_pool:
    name: opik-gate
    job_variables:
      env:
        OPIK_GATE_DIR: '{{ here.stdout }}'
