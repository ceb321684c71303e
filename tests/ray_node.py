"""Run a Ray node until killed: `python -m ray_node HEAD:PORT OPTIONS`. Unless they say otherwise, it is on loopback."""

import json
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

address, options = sys.argv[1], {"node_ip_address": "127.0.0.1"} | json.loads(sys.argv[2])
is_head = options.pop("head", False)
place = {"gcs_server_port": int(address.partition(":")[2])} if is_head else {"gcs_address": address}
ports = dict.fromkeys(("min_worker_port", "max_worker_port", "dashboard_agent_listen_port"), 0)
Node.start_api_server = lambda *arguments, **keywords: None
parameters = RayParams(object_store_memory=10**8, include_dashboard=False, **place, **ports, **options)
node = Node(parameters, head=is_head)
print("The node is up")
signal.pause()
