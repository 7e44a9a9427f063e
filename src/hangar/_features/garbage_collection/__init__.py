"""Collecting what the objects of a new CRD own, without the usual delay."""
