"""How an assertion is decided, for capture's proof and for every trial of a run.

`told` and `tool_calls` make an `Answer` of what an application returned and of its spans.
`judge.Judge.decide` rules on it: by code where `checks` knows the wording, else by the `model`.
"""
