"""The endpoints, a module for each resource. They parse a request, call, and shape the answer."""
