#!/bin/sh
# hangar run -f stack.yaml -- ./check.sh
set -eu

hangar datastore list
kubectl create configmap order --from-literal=item=kite
test -z "$(kubectl --context hangar-billing get configmap order --ignore-not-found)"

hangar migrate shop --to west
echo "The order is for a $(kubectl get configmap order -o 'jsonpath={.data.item}')."
