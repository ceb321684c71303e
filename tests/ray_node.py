"""Run a Ray node on loopback until killed: `python -m ray_node PORT OPTIONS`."""

import json
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

port, options = int(sys.argv[1]), json.loads(sys.argv[2])
is_head = options.pop("head", False)
place = {"gcs_server_port": port} if is_head else {"gcs_address": f"127.0.0.1:{port}"}
ports = dict.fromkeys(("min_worker_port", "max_worker_port", "dashboard_agent_listen_port"), 0)
Node.start_api_server = lambda *arguments, **keywords: None
parameters = RayParams(
    node_ip_address="127.0.0.1", object_store_memory=10**8, include_dashboard=False, **place, **ports, **options
)
node = Node(parameters, head=is_head)
print("The node is up")
signal.pause()
