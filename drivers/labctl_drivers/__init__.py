"""Device interfaces, the clock, errors, transports and real drivers."""
