"""Every suite at once, for the nightly and for `status`: which suites, the result, the report."""
