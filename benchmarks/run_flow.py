"""The verify flow as a whole process, printing what the command would."""

import sys

from opik_gate.flows.verify import verify
from opik_gate.tasks.publish import result_of

from opik_gate.reports.json_text import json_text

print(json_text(result_of(verify(sys.argv[1], return_state=True))))
