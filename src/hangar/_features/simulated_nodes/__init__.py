"""Nodes that only exist in the API, with kwok standing in for their kubelets."""
