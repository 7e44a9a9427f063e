apiVersion: v2
name: hangar
description: Hosts Kubernetes control planes as pods, from Kamaji's API
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"
