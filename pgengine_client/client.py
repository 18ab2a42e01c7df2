"""The client: one method for each call of the HTTP API, in a module for each resource."""

from pgengine_client.datasets import Datasets
from pgengine_client.deployments import Deployments
from pgengine_client.experiments import Experiments
from pgengine_client.exports import Exports
from pgengine_client.policies import Policies
from pgengine_client.simulators import Simulators
from pgengine_client.text import Text
from pgengine_client.watching import Watching
from pgengine_client.webhooks import Webhooks


class Client(Datasets, Deployments, Experiments, Exports, Policies, Simulators, Text, Watching, Webhooks):
    """A connection to a server: by default `PGENGINE_URL` or this machine, with the key in `PGENGINE_API_KEY`.

    When the connection breaks, calls that are safe to repeat are repeated for `patience` seconds, so that a restart
    of the server is not an error. A server that was never reached is an error at once.
    """
