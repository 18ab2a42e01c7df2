"""Who may call, from where and how often. `guard.py` applies it all to each request."""
