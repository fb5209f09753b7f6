"""An in-memory stand-in for Opik, a model provider and Slack, served over HTTP on loopback.

It copies how those services behave, awkward parts included, but only on the routes that the gate
and the SDK's tracing and test runs use.

The demo, the tests and the benchmark share it, and nothing else imports it.
"""
