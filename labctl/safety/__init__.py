"""One program at a time on a bench, and a bench that is safe however that program ends."""

from labctl.safety.guarding import guard

__all__ = ["guard"]
