"""An in-memory stand-in for Opik, a model provider and Slack, served over HTTP on loopback.

It copies how those services behave, awkward parts included. The demo, the tests and the benchmark
share it, and nothing else imports it.
"""
