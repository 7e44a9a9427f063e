"""The etcd operator."""
