#!/bin/sh
# Set up, or upgrade, a logger from this clone:  sudo tools/setup-pi.sh [--user NAME] [--extras LIST] [--root FOLDER]
#   --user    who may edit the config and flash (default: whoever ran sudo)
#   --extras  pipehark's extras, with commas (default: audio,modbus)
#   --root    install under a scratch folder that has etc/passwd and etc/group, and start nothing
set -eu
here=$(cd "$(dirname "$0")" && pwd)
fail() { printf 'setup-pi: %s\n' "$1" >&2; exit 2; }

user=${SUDO_USER:-root} extras=audio,modbus root=
while [ $# -gt 0 ]; do
    case $1 in
    --user) user=${2:?needs a name} ;;
    --extras) extras=${2?needs a list} ;;
    --root) root=$(realpath -e -- "${2:?needs a folder}") ;;
    -h | --help) sed -n '2,5s/^# //p' "$0" && exit ;;
    *) fail "unknown option $1; try --help" ;;
    esac
    shift 2
done

# `uname -m` says aarch64 on a Pi 4 or 5 under a 32-bit system too.
[ "$(getconf LONG_BIT)" = 64 ] || fail "this is a 32-bit system, which numba does not support: install the 64-bit Raspberry Pi OS"
/usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fail "/usr/bin/python3 must be 3.11 or later"
case $extras in *[!a-z,]*) fail "--extras takes names with commas, such as audio,onnx" ;; esac
case $user in -* | *[!A-Za-z0-9_.-]*) fail "--user takes a user's name" ;; esac
cut -d: -f1 "$root/etc/passwd" | grep -qxF "$user" || fail "there is no user $user"
[ "$(id -u)" = 0 ] || fail "run it with sudo"
[ -n "$root" ] || [ -d /run/systemd/system ] || fail "this system does not run systemd"

if [ -z "$root" ] && command -v dpkg >/dev/null && ! dpkg -s python3-venv libportaudio2 >/dev/null 2>&1; then
    apt-get update -qq
    apt-get install -qq --yes --no-install-recommends python3-venv libportaudio2
fi
"$here/pi/install-code.sh" "$root" "$extras"
"$here/pi/install-service.sh" "$root" "$user"
if [ -z "$root" ]; then
    systemctl daemon-reload
    systemctl restart --no-block pipehark
fi

cat <<END
pipehark is installed. Log in again, so that $user has the new group. Then:
  1. describe the sensors and the broker in /var/lib/pipehark/edge.toml
  2. sudo systemctl restart pipehark
  3. on the workstation: pipehark flash MODEL.phk $user@$(uname -n):/var/lib/pipehark
Until it has a model, the service says so and tries again every 10 s: journalctl -fu pipehark
END
