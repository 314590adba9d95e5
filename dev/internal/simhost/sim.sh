#!/bin/sh
# One simulated host. The agent's commands and a person's faults both come through here.
cd "${0%/*}" || exit 2
export SIMHOST="$PWD"
service=root/usr/bin/gpu-service
nvml=root/usr/lib64/libnvidia-ml.so.1.state
kmsg=root/dev/kmsg
boot_id=root/proc/sys/kernel/random/boot_id
env_file=root/etc/gpu-service.env

# The simulator holds each pipe open, so a reader sees its end when the simulator does, however
# that ends. Opening it for writing first keeps the open for reading from blocking.
listen() { exec 3<>"$1" 4<"$1" 3>&-; }

running() { read -r pid <sim.d/pid && [ "/proc/$pid/fd/4" -ef sim.d/power ]; }
down() { if running; then : >sim.d/pid; kill -9 "$pid"; fi; }

up() {
	read -r version <sim.d/version
	set -- sim.d/needs.*
	if [ -e "$1" ] || [ -e "sim.d/bad.$version" ] || [ ! -x $service ]; then
		echo "gpu-service $version does not start" >&2
		return 1
	fi
	cat $boot_id >>sim.d/served
	running || (listen sim.d/power; $service </dev/null >/dev/null 2>&1 & echo $! >sim.d/pid)
}

install() {
	down
	printf '#!/bin/sh\nread -r _ <&4\n' >$service && chmod +x $service
	echo "$1" >sim.d/version.new && mv sim.d/version.new sim.d/version
	rm -f sim.d/needs.reinstall
}

hold() { if [ -p "sim.d/hold.$1" ]; then (listen "sim.d/hold.$1"; read -r _ <&4); fi; }

zero_amd_counts() {
	for file in root/sys/bus/pci/devices/*/ras/*_err_count; do
		[ ! -f "$file" ] || sed -i 's/^ue: .*/ue: 0/' "$file"
	done
}

reboot_host() { echo "reboot $(cat $boot_id)" 1<>sim.d/requests; }

enroll() {
	auth=$(
		listen sim.d/answers
		echo "redeem $$ $GPUWARD_ENROLLMENT_TOKEN" 1<>sim.d/requests
		while read -r asker answer <&4; do
			if [ "$asker" = $$ ]; then echo "$answer"; break; fi
		done
	)
	[ -n "$auth" ] || { echo "the registry refused $GPUWARD_ENROLLMENT_TOKEN" >&2; return 1; }
	hold save-token
	echo "AUTH_TOKEN=$auth" >>$env_file
	rm -f sim.d/needs.enroll
	install "$version" && up
}

operate() {
	echo "$1" >>sim.d/operations
	hold "$1"
	read -r version <sim.d/version
	case $1 in
	start) up ;;
	restart) down; up ;;
	reinstall) install "$version"; up ;;
	rollback) install "$2"; up ;;
	update)
		read -r version <sim.d/published
		install "$version"
		[ -e "sim.d/bad.$version" ] || rm -f sim.d/needs.update
		up ;;
	reset-gpu) echo "$2" >sim.d/reset-devices; sed -i '/^reset /d; / until reset-gpu$/d' $nvml; zero_amd_counts ;;
	reboot) cat $boot_id >>sim.d/reboots; reboot_host ;;
	enroll) enroll ;;
	esac
}

heal() {
	read -r version <sim.d/version
	rm -f sim.d/needs.re* sim.d/needs.update sim.d/needs.nothing sim.d/check-broken "sim.d/bad.$version"
	sed -i -E '/^(lost|reset|gone|hang|unloaded|set)/d' $nvml
	[ -x $service ] || install "$version"
	[ -e sim.d/needs.enroll ] || up
}

log() {
	read -r booted <sim.d/booted
	echo "4,$(wc -l <$kmsg),$((($(date +%s) - booted) * 1000000)),-;$1" >>$kmsg
}

set_link() {
	port=root/sys/class/infiniband/mlx5_0/ports/1
	[ ! -d $port ] || { echo "$2" >$port/phys_state; echo "$1" >$port/state; }
}

xid() {
	address=$(awk -v wanted="$2" '$1 == "gpu" && seen++ == wanted { print $3 }' $nvml)
	[ -n "$address" ] || { echo "there is no GPU $2" >&2; return 1; }
	log "NVRM: Xid (PCI:$address): $1, simulated"
}

case "$1 $2" in
"check ")
	[ ! -e sim.d/check-broken ] || { echo "check: syntax error" >&2; exit 2; }
	running || { echo "gpu-service is not running (checked by process $$)"; exit 1; } ;;
"version " | "published ") read -r version <"sim.d/$1" && echo "$version" ;;
"operate "*) operate "$2" "$3" ;;
"healthy ") running && [ -x $service ] && ! grep -Eq '^(lost|reset|gone|set) ' $nvml ;;
"power-on ") rm -f sim.d/needs.reboot; sed -i -E '/^(lost|reset|hang)/d; / until (reset-gpu|reboot)$/d' $nvml; zero_amd_counts ;;

"break restart") down ;;
"break reinstall" | "break update" | "break reboot" | "break nothing") : >"sim.d/needs.$2"; down ;;
"break rollback") : >sim.d/bad.2.0.0; install 2.0.0 ;;
"break reset-gpu") echo "reset ${3:-0}" >>$nvml ;;
"break binary") rm -f $service; down ;;
"break check") : >sim.d/check-broken ;;
"break memory") log "EDAC MC0: 1 UE memory read error on DIMM_A1 (channel:0 slot:0 page:0x12 offset:0x0 grain:32)" ;;
"break disk") log "nvme nvme0: Disabling device after reset failure: -19" ;;
"break port") set_link "1: DOWN" "2: Polling" ;;
"lose-gpu "*) echo "lost ${2:-0}" >>$nvml ;;
"remove-gpu "*) echo "gone ${2:-0}" >>$nvml ;;
"xid "[0-9]*) xid "$2" "${3:-0}" ;;
"swap-gpu "[0-9]*)
	serial=$(date +%s%N)
	sed -i -E -e "\$a swap $2 GPU-swapped-$serial $serial" -e "/^(lost|reset|gone|set) $2( |\$)/d" $nvml ;;
"nvml hang" | "nvml unloaded") echo "$2" >>$nvml ;;
"driver "?*) echo "driver $2" >>$nvml ;;
"publish "?*) [ "$3" != bad ] || : >"sim.d/bad.$2"; echo "$2" >sim.d/published ;;
"reboot ") reboot_host ;;
"heal ") set_link "4: ACTIVE" "5: LinkUp"; heal ;;
*)
	cat >&2 <<USAGE
usage: ${SIM_NAME:-$0} COMMAND
  break restart|reinstall|rollback|update|reset-gpu|reboot|nothing    a fault, named by its cure
  break binary|check    remove the service's binary, or break its check command
  break memory|disk|port    an uncorrected memory error, a dead NVMe drive, or a network port that goes down
  lose-gpu [INDEX]      a GPU falls off the bus until the next boot
  remove-gpu [INDEX]    a GPU vanishes until the host is healed
  swap-gpu INDEX        a new GPU takes the slot
  xid NUMBER [INDEX]    the kernel logs an Xid
  nvml hang|unloaded    NVML gives no answer
  driver VERSION        change the driver's version
  publish VERSION [bad] offer a version for an update
  reboot | heal
USAGE
	exit 2 ;;
esac
