"""Train optical neural networks with the hardware in the loop."""
