"""Camera drivers. None returns a frame that was exposed before it was asked for."""
