"""The rules of capture: which failure is meant, what may be asserted, and the proof."""
