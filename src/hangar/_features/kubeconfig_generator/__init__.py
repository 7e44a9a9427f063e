"""Kubeconfigs for the tenants that a KubeconfigGenerator selects."""
