"""The nightly: which suites it covers, its result and what its report says."""
