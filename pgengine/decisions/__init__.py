"""Live decisions: the rule that draws them, their log, and what can be learnt and estimated from it."""
