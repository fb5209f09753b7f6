"""A release gate for LLM applications traced in Opik."""

import os

# In a checkout, flows/, tasks/ and deployments/ lie beside this package instead of inside it.
if not os.path.isdir(os.path.join(__path__[0], "flows")):
    __path__.append(os.path.dirname(__path__[0]))
