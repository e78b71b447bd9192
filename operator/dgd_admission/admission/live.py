"""What `tuning.mode: Live` needs of a graph's frontends."""

KV_ROUTER = {
    "DYN_ROUTER_MODE": "kv",
    # The router then goes by its own bookings, and needs nothing from the workers.
    "DYN_ROUTER_USE_KV_EVENTS": "false",
    # Also for a single frontend, so that scaling it restarts none.
    "DYN_ROUTER_REPLICA_SYNC": "true",
}
