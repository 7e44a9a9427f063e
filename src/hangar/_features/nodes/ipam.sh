#!/bin/sh
# This is host-local, but in a cluster with NetworkPolicies it tells the node helper a pod's
# addresses, and returns once the rules of every node cover them.
sandboxes=/run/hangar/sandboxes
isolated=/etc/cni/isolated-namespaces
record=$sandboxes/$CNI_CONTAINERID

argument() {
    value=${CNI_ARGS#*"$1"=}
    echo "${value%%;*}"
}

if [ "$CNI_COMMAND" = DEL ] && [ -e "$record.pod" ]; then
    rm -f "$record.pod" "$record.waiting"
    echo 1<>$sandboxes/changed
fi
[ "$CNI_COMMAND" = ADD ] && [ -e $isolated ] || exec /opt/cni/bin/host-local

if ! result=$(/opt/cni/bin/host-local); then
    printf '%s\n' "$result"
    exit 1
fi
mkdir -p $sandboxes
: >"$record.waiting"
{
    argument K8S_POD_UID
    cd /run/cni-addresses/hangar && grep -l "^$CNI_CONTAINERID" -- *
} >"$record.draft"
mv "$record.draft" "$record.pod"
echo 1<>$sandboxes/changed

# A pod in a namespace without policies waits only briefly, for those that let it in elsewhere.
# That does not hold under the rules of an earlier boot, in which its address was another's.
must_wait() {
    [ ! -e $sandboxes/current ] || grep -qsx "$(argument K8S_POD_NAMESPACE)" $isolated
}

tries=0
while [ -e "$record.waiting" ] && [ $tries -lt 300 ]; do
    [ $tries -lt 100 ] || must_wait || break
    [ $tries -lt 100 ] && sleep 0.02 || sleep 0.1
    tries=$((tries + 1))
done
if [ $tries = 300 ]; then
    echo '{"code": 11, "msg": "Hangar has yet to apply its NetworkPolicies. Run hangar up."}'
    exit 1
fi
printf '%s\n' "$result"
