"""The simulated bench as instruments on the wire, with their documented traps, for the real drivers."""
