#!/bin/bash
# A Debian 13 folder with Slurm 24.11, HTCondor and Grid Engine, for the labs of those three.
#
#   debian13-root.sh ROOT     a few minutes, once; does nothing if ROOT is ready
#
# Needs root, debootstrap and Debian 12's libmariadb3. Packages are set up with no network, and start no service.
set -euo pipefail
[[ $# == 1 ]] || { echo "usage: $0 ROOT" >&2; exit 2; }
ROOT=$(realpath -m "$1")
[[ ! -e $ROOT/.ready ]] || exit 0
[[ -z $(ls -A "$ROOT" 2>/dev/null) ]] || { echo "$ROOT is not empty" >&2; exit 1; }
PACKAGES=(condor gridengine-master gridengine-exec gridengine-client
  iproute2 procps slurmctld slurmd slurmdbd slurm-client slurmrestd slurm-wlm-jwt-plugin munge mariadb-server)
unshare -m debootstrap --variant=minbase trixie "$ROOT"
printf '#!/bin/sh\nexit 101\n' >"$ROOT/usr/sbin/policy-rc.d"; chmod 755 "$ROOT/usr/sbin/policy-rc.d"
echo force-unsafe-io >"$ROOT/etc/dpkg/dpkg.cfg.d/lab"
echo 'gridengine-common shared/gridengineconfig boolean false' | chroot "$ROOT" debconf-set-selections
chroot "$ROOT" apt-get update
chroot "$ROOT" apt-get install -y --no-install-recommends --download-only "${PACKAGES[@]}"
DEBIAN_FRONTEND=noninteractive unshare -n -m -p -f --mount-proc="$ROOT/proc" \
  chroot "$ROOT" apt-get install -y --no-install-recommends "${PACKAGES[@]}"
chroot "$ROOT" apt-get clean
# slurmdbd 24.11.5 fails its first query with Debian 13's client library ("number of columns in result").
cp -L /usr/lib/"$(uname -m)"-linux-gnu/libmariadb.so.3 "$ROOT/usr/local/lib/"; chroot "$ROOT" ldconfig
mkdir -p "$ROOT/lab"; touch "$ROOT/etc/hosts" "$ROOT/.ready"
