"""`opik-gate demo`: the whole loop, with the real SDKs, on the stand-in."""
