#!/bin/sh
# Turns a fresh Debian tree into a GPU node. It runs inside that tree, with this folder at /opt/guest.
set -eu
cd /opt/guest
kernel=$(ls /lib/modules)
cp -r --no-preserve=mode root/. /
install kubelet kube-proxy /usr/local/bin/

# The stand-ins are compiled here, so that they fit the guest's kernel and C library.
make --silent -C "/lib/modules/$kernel/build" M="$PWD/driver" CONFIG_DEBUG_INFO_BTF_MODULES= modules
install -D -m 644 driver/driver.ko "/lib/modules/$kernel/extra/driver.ko"
depmod "$kernel"
gcc -shared -fPIC -O1 -o /usr/lib64/libnvidia-ml.so.1 nvml.c -ldl
apt-get purge --yes --quiet --auto-remove linux-headers-amd64 gcc libc6-dev make

mkdir /opt/repo
for revision in 1 2 3; do sh fabric-manager.sh "$revision" /opt/repo; done
rm -rf /etc/apt/sources.list.d/* /var/lib/apt/lists/*
echo 'deb [trusted=yes] file:/opt/repo ./' >/etc/apt/sources.list
apt-get update
apt-get install --yes nvidia-fabricmanager-570=570.86.15-1
rm /var/log/postinst.log

echo gpu-1 >/etc/hostname
echo '127.0.0.1 localhost gpu-1' >/etc/hosts
rm -f /etc/resolv.conf && touch /etc/resolv.conf
echo '/dev/vda / ext4 defaults 0 0' >/etc/fstab
printf '%s\n' virtio_net virtio_rng overlay br_netfilter nf_conntrack driver >/etc/modules-load.d/node.conf
echo net.ipv4.ip_forward=1 >/etc/sysctl.d/node.conf
mkdir /etc/cluster-hosts

# The kubelet and kube-proxy stay off until the node joins.
for unit in node-setup.service cluster-dns.service /lib/systemd/system/nvidia-fabricmanager.service; do
	case $unit in /*) ;; *) unit=/etc/systemd/system/$unit ;; esac
	ln -s "$unit" /etc/systemd/system/multi-user.target.wants/
done
# Each of these costs seconds under emulation, or takes apt's lock at a random time.
for unit in apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer getty.target systemd-pstore.service; do
	ln -sf /dev/null "/etc/systemd/system/$unit"
done

# The kernel has its disk driver and its file system as modules. The smaller cloud kernel lacks software RoCE.
mktirfs -o /boot/initrd -m no -M no --include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4 "$kernel"
cp "/boot/vmlinuz-$kernel" /boot/kernel
rm -r /opt/guest
