"""The resources of etcd-operator.cozystack.io."""
