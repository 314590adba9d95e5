#!/bin/sh
# Adds one revision of a stand-in for NVIDIA's fabric manager to an apt repository. Revision 3 cannot start.
set -eu
revision=$1 repo=$2 tree=$(mktemp -d)
chmod 755 "$tree"
mkdir -p "$tree/DEBIAN" "$tree/usr/bin" "$tree/lib/systemd/system"
cat >"$tree/DEBIAN/control" <<END
Package: nvidia-fabricmanager-570
Version: 570.86.15-$revision
Architecture: amd64
Maintainer: gpuward
Description: stand-in for the fabric manager
END
cat >"$tree/DEBIAN/postinst" <<'END'
#!/bin/sh
echo "cgroup=$(cat /proc/self/cgroup) oom_score_adj=$(cat /proc/self/oom_score_adj)" >>/var/log/postinst.log
while [ -e /run/hold-postinst ]; do sleep 1; done
END
cat >"$tree/lib/systemd/system/nvidia-fabricmanager.service" <<END
[Service]
Type=exec
ExecStart=/usr/bin/nv-fabricmanager
[Install]
WantedBy=multi-user.target
END
run='exec sleep infinity'
if [ "$revision" = 3 ]; then run='exit 1'; fi
printf '#!/bin/sh\n%s\n' "$run" >"$tree/usr/bin/nv-fabricmanager"
chmod 755 "$tree/DEBIAN/postinst" "$tree/usr/bin/nv-fabricmanager"

file=nvidia-fabricmanager-570_570.86.15-${revision}_amd64.deb
dpkg-deb --root-owner-group -Zgzip --build "$tree" "$repo/$file"
cat "$tree/DEBIAN/control" - >>"$repo/Packages" <<END
Filename: ./$file
Size: $(stat -c %s "$repo/$file")
SHA256: $(sha256sum <"$repo/$file" | cut -d ' ' -f 1)

END
rm -r "$tree"
