"""hangar etcd, which is also kubectl-etcd."""
