# Two tenants, each on an etcd cluster of its own. The order does not matter.
apiVersion: kamaji.clastix.io/v1alpha1
kind: TenantControlPlane
metadata:
  name: shop
spec:
  dataStore: east
  controlPlane:
    deployment: {replicas: 1}
    service: {serviceType: ClusterIP}
  kubernetes: {version: v1.34.3, kubelet: {}}
---
apiVersion: kamaji.clastix.io/v1alpha1
kind: TenantControlPlane
metadata:
  name: billing
spec:
  dataStore: west
  controlPlane:
    deployment: {replicas: 1}
    service: {serviceType: ClusterIP}
  kubernetes: {version: v1.34.3, kubelet: {}}
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: east
spec:
  version: 3.6.17
  replicas: 1
  tls:
    client: {builtIn: {}}
    peer: {builtIn: {}}
  dataStore: {}
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata:
  name: west
spec:
  version: 3.6.17
  replicas: 1
  tls:
    client: {builtIn: {}}
    peer: {builtIn: {}}
  dataStore: {}
