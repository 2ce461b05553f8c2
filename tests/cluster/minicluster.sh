#!/bin/bash
# minicluster.sh: a real, throw-away, single-node Kubernetes for tests, with no Docker and no image pulls.
#
#   minicluster.sh up               install what is missing, start, wait until pods can be scheduled
#   minicluster.sh run CMD...       run CMD "on the node": kubectl, helm and ctr work, /var/log/pods is the
#                                   cluster's, 127.0.0.1 is the one that hostNetwork pods see
#   minicluster.sh image NAME FILE... load image NAME: busybox, these programs and their libraries
#   minicluster.sh down             stop everything and delete the cluster's state (the tools stay cached)
#
# Needs root, cgroup v1 (or hybrid), Debian's apt, micromamba, python3, openssl, iproute2 and util-linux.
# The image localhost/busybox:test is preloaded. Pods must not use imagePullPolicy: Always.
#
# Containment
#   processes  one PID namespace: nothing in it can see an outside process, and ending its PID 1 ends it all
#   network    one network namespace whose only interface is lo. Ordinary pods get their own lo and nothing
#              else, so a pod that talks to a server (or has an httpGet probe) needs hostNetwork: true, and
#              the server must be started through `run`. No kube-proxy, no DNS.
#   mounts     private; /var/log, /var/lib and /run are replaced by the cluster's own
#   cgroups    a child of the caller's own cgroup (so the caller's limits still hold), shown inside as the root
#   kernel     /proc/sys and /sys are read-only inside
# This guards against accidents. It is no security boundary: pods share the machine's kernel.
set -euo pipefail

BASE=${MINICLUSTER_DIR:-${TMPDIR:-/tmp}/minicluster}   # keep it short, and outside /var and /run
LOG_MAX_SIZE=${LOG_MAX_SIZE:-10Mi}               # these three defaults are the kubelet's own
LOG_MAX_FILES=${LOG_MAX_FILES:-5}
LOG_MONITOR_INTERVAL=${LOG_MONITOR_INTERVAL:-10s} # the kubelet accepts no less than 3s

K8S=1.34.3
SELF=$(readlink -f "$0")
HERE=$(dirname "$SELF")
# shellcheck source=deploy/tools.sh
source "$HERE/../../deploy/tools.sh"
STATE=$BASE/state
NODE=mini
# Kubernetes rejects 127/8 for these two, so they are documentation addresses (RFC 5737) put on the private lo.
NODE_IP=192.0.2.1
API_SERVICE_IP=192.0.2.129
export PATH=$CACHE/kubernetes/bin:$CACHE/containerd/usr/bin:$CACHE/containerd/usr/sbin:$PATH:/usr/sbin:/sbin

die() { echo "minicluster: $*" >&2; exit 1; }

# wait_for WHAT CMD...: retry CMD for up to two minutes.
wait_for() {
  local what=$1 deadline=$((SECONDS + 120)); shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for $what; see $STATE/logs, then run 'down'"
    sleep 0.3
  done
}

# ---------------------------------------------------------------- installing

install_tools() {
  install_once kubernetes from_conda kubernetes-{server,node,client}=$K8S "$HELM_PACKAGE" etcd=3.4.16
  install_once containerd from_debian containerd runc busybox-static
}

# ---------------------------------------------------------------- configuration

write_credentials() {
  cd "$STATE/etc"
  # One self-signed certificate serves the API and is its own CA.
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 -subj /CN=minicluster \
    -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:$API_SERVICE_IP,DNS:kubernetes.default.svc" \
    -keyout api.key -out api.crt 2>/dev/null
  openssl genrsa -out service-account.key 2048 2>/dev/null
  local token; token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  cat >kubeconfig <<END
apiVersion: v1
kind: Config
clusters: [{name: mini, cluster: {server: "https://127.0.0.1:443", certificate-authority: $STATE/etc/api.crt}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: mini, context: {cluster: mini, user: admin}}]
current-context: mini
END
}

write_node_config() {
  cd "$STATE/etc"
  cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/busybox:test"
  restrict_oom_score_adj = true  # never ask for a lower OOM score than our own: that needs CAP_SYS_RESOURCE
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "$STATE/etc/cni/bin"
    conf_dir = "$STATE/etc/cni/conf"
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $NODE_IP
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}  # reachable only inside the namespace
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
protectKernelDefaults: true  # fail rather than change a sysctl
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
syncFrequency: 5s  # how soon a changed ConfigMap or Secret reaches a pod; the default is a minute
containerLogMaxSize: $LOG_MAX_SIZE
containerLogMaxFiles: $LOG_MAX_FILES
containerLogMonitorInterval: $LOG_MONITOR_INTERVAL
END
  # The smallest CNI plugin that containerd accepts: bring the pod's lo up and report a made-up pod address.
  # containerd also always calls a plugin named "loopback"; the same script does for that.
  mkdir -p cni/bin cni/conf
  echo '{"cniVersion":"0.3.1","name":"isolated","plugins":[{"type":"isolated"}]}' >cni/conf/10-isolated.conflist
  cat >cni/bin/isolated <<'END'
#!/bin/bash
cat >/dev/null
case $CNI_COMMAND in
  VERSION) echo '{"cniVersion":"0.3.1","supportedVersions":["0.3.1"]}' ;;
  ADD)
    nsenter --net="$CNI_NETNS" ip link set lo up
    address=198.51.100.$((16#${CNI_CONTAINERID:0:4} % 250 + 2))
    printf '{"cniVersion":"0.3.1","interfaces":[{"name":"%s","sandbox":"%s"}],' "$CNI_IFNAME" "$CNI_NETNS"
    printf '"ips":[{"version":"4","interface":0,"address":"%s/32"}]}\n' "$address" ;;
esac
END
  chmod +x cni/bin/isolated
  ln -s isolated cni/bin/loopback
}

# ---------------------------------------------------------------- images

load_image() {
  python3 "$HERE/image.py" "$(find "$CACHE/containerd" -path '*/bin/busybox')" "$@" | run ctr images import - >/dev/null
}

# ---------------------------------------------------------------- inside the namespaces

# Make a child of this process's cgroup in every hierarchy, note it for `down`, and move this process into it.
enter_cgroups() {
  local name=minicluster-$$ controllers path dir
  while IFS=: read -r _ controllers path; do
    dir=/sys/fs/cgroup/${controllers#name=}
    [[ -n $controllers ]] || dir=/sys/fs/cgroup/unified
    [[ -d $dir ]] || continue
    dir=$dir${path%/}/$name
    mkdir "$dir"
    echo "$dir" >>"$STATE/cgroups"
    if [[ $controllers == cpuset ]]; then   # a new cpuset is empty until given its parent's
      cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
      cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
    fi
    echo $$ >"$dir/cgroup.procs"
  done <<<"$(cat /proc/self/cgroup)"
}

isolate() {
  hostname $NODE
  ip link set lo up
  ip address add $NODE_IP/32 dev lo
  ip address add $API_SERVICE_IP/32 dev lo   # lets hostNetwork pods use their in-cluster API config

  mount -n -t tmpfs tmpfs /run   # first and with -n, or mount(8) leaves its notes in the machine's /run
  mount --bind "$STATE/var/log" /var/log
  mount --bind "$STATE/var/lib" /var/lib
  mount --bind /dev/null /dev/kmsg   # the kubelet has no need of the machine's kernel log

  # A new /sys, in which each cgroup hierarchy starts at our own subtree.
  local controllers dir
  umount -R /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [[ -n $controllers ]] || continue
    dir=/sys/fs/cgroup/${controllers#name=}
    mkdir "$dir"
    [[ $controllers != name=* ]] || controllers=none,$controllers
    mount -t cgroup -o "$controllers" cgroup "$dir"
  done <<<"$(cat /proc/self/cgroup)"

  # The kubelet insists on these machine-wide values. Show it plain files and leave the real ones alone.
  local setting file
  mount --bind -o ro /proc/sys /proc/sys
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp /run/sysctl.XXXXXX)
    echo "${setting#*=}" >"$file"
    mount --bind -o ro "$file" "/proc/sys/${setting%=*}"
  done

  mount --make-rshared /   # for the kubelet; unshare has already cut propagation to the machine
}

start() { "$@" >"$STATE/logs/$1.log" 2>&1 & }

# PID 1 of the cluster.
init() {
  [[ $$ == 1 ]] || die "init is internal"
  isolate
  local etc=$STATE/etc
  local client=(--kubeconfig="$etc/kubeconfig")
  start containerd --config="$etc/containerd.toml"
  start etcd --data-dir=/run/etcd --listen-client-urls=http://127.0.0.1:2379 \
    --advertise-client-urls=http://127.0.0.1:2379 --listen-peer-urls=http://127.0.0.1:2380 \
    --initial-advertise-peer-urls=http://127.0.0.1:2380 --initial-cluster=default=http://127.0.0.1:2380
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --secure-port=443 --advertise-address=$NODE_IP \
    --tls-cert-file="$etc/api.crt" --tls-private-key-file="$etc/api.key" --token-auth-file="$etc/tokens.csv" \
    --authorization-mode=RBAC --service-cluster-ip-range=192.0.2.128/25 --allow-privileged \
    --service-account-issuer=https://kubernetes.default.svc --kubelet-preferred-address-types=InternalIP \
    --service-account-key-file="$etc/service-account.key" \
    --service-account-signing-key-file="$etc/service-account.key"
  touch "$STATE/isolated"
  wait_for "the API server" kubectl "${client[@]}" get --raw /readyz
  start kube-controller-manager "${client[@]}" --leader-elect=false --secure-port=0 --root-ca-file="$etc/api.crt" \
    --service-account-private-key-file="$etc/service-account.key" --flex-volume-plugin-dir=/var/lib/flex
  start kube-scheduler "${client[@]}" --leader-elect=false --secure-port=0
  start kubelet "${client[@]}" --config="$etc/kubelet.yaml" --hostname-override=$NODE --node-ip=$NODE_IP
  while :; do sleep 3600 & wait $! || true; done   # waiting also reaps orphans
}

# ---------------------------------------------------------------- commands

# Print the outside PID of the cluster's PID 1. The command line is checked in case the PID has been reused.
init_pid() {
  local launcher child
  launcher=$(cat "$STATE/launcher.pid" 2>/dev/null) || return 1
  child=$(pgrep -P "$launcher") || return 1
  grep -qzxF "$STATE" "/proc/$child/cmdline" 2>/dev/null && echo "$child"
}

run() {
  local pid; pid=$(init_pid) || die "not running"
  KUBECONFIG=$STATE/etc/kubeconfig KUBECACHEDIR=$STATE/kubectl-cache CONTAINERD_NAMESPACE=k8s.io NO_PROXY='*' \
    nsenter --target "$pid" --mount --net --pid --uts --ipc --wdns="$PWD" -- "$@"
}

node_takes_pods() {
  [[ $(run kubectl get node $NODE -o jsonpath='{.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]
}

up() {
  ((EUID == 0)) || die "needs root"
  [[ -d /sys/fs/cgroup/memory ]] || die "only cgroup v1 and hybrid machines are supported"
  ! init_pid >/dev/null || die "already running"
  down   # whatever a killed run left
  install_tools
  local began=$SECONDS
  mkdir -p "$STATE"/{etc,logs,var/log,var/lib}
  chmod 700 "$STATE/etc"
  (write_credentials; write_node_config)
  env -i PATH="$PATH" HOME="$STATE" XDG_CACHE_HOME="${CACHE%/*}" MINICLUSTER_DIR="$BASE" setsid -f bash "$SELF" _launch \
    </dev/null >"$STATE/logs/init.log" 2>&1
  wait_for "the namespaces" test -e "$STATE/isolated"
  wait_for containerd run ctr version
  load_image localhost/busybox:test
  wait_for "the node" node_takes_pods
  wait_for "the default namespace" run kubectl get serviceaccount/default configmap/kube-root-ca.crt
  echo "minicluster: Kubernetes $K8S ready in $((SECONDS - began)) s"
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} +; }

down() {
  local pid dir
  # The kernel ends every process in a PID namespace with its PID 1; the mounts and the network go with them.
  if pid=$(init_pid); then
    kill -KILL "$pid"
    wait_for "the cluster's processes to end" test ! -e "/proc/$pid"
  fi
  if [[ -f $STATE/cgroups ]]; then
    while read -r dir; do wait_for "removal of $dir" remove_cgroup "$dir"; done <"$STATE/cgroups"
  fi
  rm -rf --one-file-system "$STATE"
}

case ${1:-} in
  up) up ;;
  down) down ;;
  run) shift; run "$@" ;;
  image) shift; load_image "$@" ;;
  _launch)
    echo $$ >"$STATE/launcher.pid"
    enter_cgroups
    cd /
    exec unshare --pid --fork --kill-child --mount-proc --mount --propagation private --net --uts --ipc --cgroup \
      bash "$SELF" _init "$STATE" ;;
  _init) init ;;
  *) die "usage: $0 up | run CMD... | image NAME FILE... | down" ;;
esac
