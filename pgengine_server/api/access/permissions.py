"""Which scope each call needs. A call that is not listed is for admin keys alone."""

import re
from typing import Literal

from pgengine_server.store.checkpoints import is_deployment
from pgengine_server.store.keys import Key

Need = Literal["query", "look", "any", "read", "train", "admin"]
PROBES = ("/health", "/v2/health/live", "/v2/health/ready")
SOCKET = "WEBSOCKET"

# In a path, {} stands for any one segment. The busiest calls come first.
CALLS: dict[Need, dict[str, str]] = {
    # With query:NAME; or with read if it names no deployment, and so adds to no log.
    "query": {
        "POST": "/v1/policies/{}/act /v2/models/{}/infer /v1/deployments/{}/rewards /v1/policies/{}/generate",
    },
    "train": {
        "POST": """/v1/jobs/{}/step /v1/jobs /v1/jobs/{}/cancel /v1/jobs/{}/pause /v1/jobs/{}/resume
            /v1/experiments /v1/experiments/{}/cancel /v1/datasets /v1/deployments/{}/datasets /v1/policies""",
        "DELETE": "/v1/jobs/{} /v1/experiments/{} /v1/datasets/{} /v1/policies/{}",
        SOCKET: "/v1/jobs/{}/step",
    },
    # With query:NAME or read.
    "look": {"GET": "/v1/policies/{} /v2/models/{} /v2/models/{}/ready"},
    "any": {"GET": "/v2 /openapi.json"},
    "read": {
        "GET": """/v1/jobs /v1/jobs/{} /v1/jobs/{}/environment /v1/jobs/{}/curves /v1/jobs/{}/curves/names
            /v1/jobs/{}/events /v1/jobs/{}/findings /v1/jobs/{}/checkpoints /v1/jobs/{}/simulators
            /v1/events /v1/curves /v1/algorithms /v1/environments /v1/text /metrics
            /v1/experiments /v1/experiments/{} /v1/comparison /v1/datasets /v1/datasets/{} /v1/datasets/{}/file
            /v1/policies /v1/policies/{}/file /v1/policies/{}/onnx /v1/policies/{}/model /v1/policies/{}/table
            /v1/deployments /v1/deployments/{} /v1/deployments/{}/history /v1/deployments/{}/summary
            /v1/deployments/{}/decisions /v1/deployments/{}/decisions/{}""",
        "POST": "/v1/policies/{}/play",
    },
    "admin": {
        "GET": "/v1/webhooks /v1/webhooks/{} /v1/webhooks/{}/deliveries",  # many a receiver's URL is its password
        "POST": """/v1/deployments /v1/deployments/{}/promote /v1/deployments/{}/rollback
            /v1/webhooks /v1/webhooks/{}/ping""",
        "PATCH": "/v1/deployments/{}",
        "PUT": "/v1/deployments/{}/trial",
        "DELETE": "/v1/deployments/{} /v1/deployments/{}/trial /v1/deployments/{}/decisions /v1/webhooks/{}",
    },
}
_PATTERNS = [
    (method, re.compile(re.escape(path).replace(r"\{\}", "([^/]+)")), need)
    for need, calls in CALLS.items()
    for method, paths in calls.items()
    for path in paths.split()
]


def is_public(path: str) -> bool:
    """Load balancers have no key. The page's files hold no data, and a browser sends no key when it asks for them."""
    return path in PROBES or path == "/" or path.startswith("/dashboard/")


def need_of(method: str, path: str) -> tuple[Need | None, str]:
    """With the first name in the path."""
    method = "GET" if method == "HEAD" else method
    for listed, pattern, need in _PATTERNS:
        if listed == method and (match := pattern.fullmatch(path)):
            return need, match[1] if match.lastindex else ""
    return None, ""


def objection(key: Key, method: str, path: str) -> str | None:
    """Why the key may not make this call, if it may not."""
    scopes = key.scopes
    if "admin" in scopes:
        return None
    need, name = need_of(method, path)
    if need is None:
        return "there is no such call; /openapi.json lists them"
    if need == "any" or (need in ("query", "look") and f"query:{name}" in scopes):
        return None
    if need == "query" and is_deployment(name):
        lacking = f"query:{name[:100]}"
    else:
        lacking = need if need in ("train", "admin") else "read"
    if lacking in scopes or (lacking == "read" and "train" in scopes):
        return None
    return f"this call needs a key with the scope {lacking}; this key has {', '.join(scopes)}"
