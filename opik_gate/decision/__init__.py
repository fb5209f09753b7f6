"""Every rule behind a verdict. Pure: no I/O, no clock, no environment. Start at `verdict`."""
