package kernlog

import "encoding/binary"

// gpuMarks begin the messages of the GPU drivers, and driverMarks all that may tell of a fault.
var (
	gpuMarks    = []string{"NVRM:", "nvidia-", "nvidia:", "nvidia ", "amdgpu", "SXid (", "[drm:amdgpu"}
	driverMarks = append([]string{
		"mlx5_core ", "pcieport ", "EDAC MC", "mce: ", "Memory failure: ", "[Hardware Error]", "nvme nvme", "EXT4-fs (", "XFS (", "BTRFS info",
	}, gpuMarks...)
)

func startsWithAny(message []byte, marks []string) bool {
	for _, mark := range marks {
		if len(message) > 0 && message[0] == mark[0] && starts(message, mark) {
			return true
		}
	}
	return false
}

// fromDriver says whether a message starts as one does that may tell of a fault.
func fromDriver(message []byte) bool {
	if startsWithAny(message, driverMarks) || len(message) > 1 && message[0] == '{' && isDigit(message[1]) {
		return true
	}
	_, device, _ := deviceWords(message)
	return device != ""
}

// keywords each have at least five bytes. A line without any of them tells of no fault.
var keywords = []string{
	"NVRM:", "amdgpu", "SXid (", "nvidia", "mlx5_core", "AER: ", "DPC: ", "PCIe Bus", "EDAC MC", "mce: ", "Memory failure",
	"[Hardware", "nvme nvme", "EXT4-fs", "XFS (", "BTRFS",
}

const hashBits = 14

func hash(four []byte) uint32 {
	return binary.LittleEndian.Uint32(four) * 2654435761 >> (32 - hashBits)
}

// openings has the four bytes at each keyword's start, and those one further on, so that a search may skip every other byte.
var openings = func() (table [1 << hashBits]bool) {
	for _, word := range keywords {
		table[hash([]byte(word))], table[hash([]byte(word[1:]))] = true, true
	}
	return table
}()

// mentionsDriver passes over a line once. A search for each keyword would take most of a scan's time.
func mentionsDriver(line []byte) bool {
	for i := 0; i+4 <= len(line); i += 2 {
		if openings[hash(line[i:i+4])] && (startsWithAny(line[i:], keywords) || i > 0 && startsWithAny(line[i-1:], keywords)) {
			return true
		}
	}
	return false
}
