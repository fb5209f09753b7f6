"""The yardstick for `run`: the same application through `opik.run_tests`, with no verdict."""

import litellm  # noqa: F401  Imported late by the SDK's workers, it can crash healthy trials.
import opik
from slow_app import answer

suite = opik.Opik(project_name="support-bot").get_test_suite("suite", project_name="support-bot")
result = opik.run_tests(
    suite,
    lambda item: {"input": item["input"], "output": answer(item["input"])},
    verbose=0,
    generate_report=False,
)
print(result.pass_rate)
