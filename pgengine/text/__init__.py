"""Text generation as a decision problem. `environment`, `info`, `spec`, `query` and `folder` import no torch."""
