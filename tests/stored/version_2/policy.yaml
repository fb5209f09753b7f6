# yaml-language-server: $schema=./opik-release-policy.schema.json
# The release policy for opik-gate.

# A rise over the budget fails only if it is also beyond chance at this level
latency_confidence: 95%

# block, or compare the unchanged items when the suite changed
suite_growth: compare

# What opik-gate run calls: module:function, or a map from entrypoints to those
# app: my_app:answer

# The other keys, with their defaults:

# Fewer compared items can never ship
# min_items: 10

# Pass-to-fail items allowed
# max_regressions: 0

# not_below_baseline, or a rate the candidate must reach
# pass_rate: not_below_baseline

# How far the pass rate, or a subgroup's, may fall below the baseline
# pass_rate_tolerance: 0.0

# A regression on an item with one of these tags always holds
# safety_tags: [safety]

# Items with these tags must pass, whatever the baseline did
# must_pass_tags: []

# A key of the item's data; no value's pass rate may fall
# subgroup_key: null

# Allowed rise over the baseline's p90 latency, or off
# latency_p90_max_increase: 0.25

# A p90 rise up to this many ms always passes
# latency_noise_ms: 5.0

# Allowed rise over the baseline's mean cost, or off
# cost_per_item_max_increase: 0.25

# Latency and cost of the app alone, or of the trace, judge included
# measure: app

# exclude or count flaky items as regressions
# flaky_policy: exclude

# Set it once a person has checked the judge: see opik-gate check-judge
# judge_validated: false

# The model that judge_validated was earned with
# judge_model: null

# Known failures, each with item, reason, owner and expires
# waivers: []

# Only runs with all these tags are chosen automatically
# run_tags: []

# A run that names any other branch is in no other run's history
# main_branch: [main, master]

# How many runs to look back through for a failing item
history_runs: 50

# An older candidate blocks: the job that runs the suite has stopped
# max_run_age_hours: null

# A call that takes longer is a crash
# app_timeout_seconds: 300.0

# How many trials opik-gate run makes at once
# app_workers: 16

# For a plain dataset: each score's least passing value, or {max: 0.2}
# scores: {}

# Slack user or group ids to mention on a new hold
# slack_mention: []

# Also send inputs and judge reasons, often customers' words, to Slack
# slack_case_text: false

# Overrides of any other key, by suite name or glob
# suites: {}
