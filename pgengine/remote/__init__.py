"""Learning from simulators that run elsewhere and drive the exchange themselves."""
