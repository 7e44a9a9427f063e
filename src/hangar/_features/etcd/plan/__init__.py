"""Planning for etcd clusters."""
