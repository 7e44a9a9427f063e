"""The etcd driver."""
