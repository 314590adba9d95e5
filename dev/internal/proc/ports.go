package proc

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports come from below Linux's ephemeral range, so that no outgoing connection takes one while
// its server is starting or has been stopped for a while.
const firstPort, portCount = 15000, 17000

// cursor walks the range from a random place: one process never gets a port twice in a row, and
// two processes seldom meet.
var cursor = struct {
	sync.Mutex
	next int
}{next: rand.IntN(portCount)}

// FreePorts returns n distinct ports that are free on loopback now. Someone else can still take
// one first, so a caller should be ready to try again.
func FreePorts(n int) ([]int, error) {
	cursor.Lock()
	defer cursor.Unlock()
	var ports []int
	var lastErr error
	for tried := 0; len(ports) < n; tried++ {
		if tried == portCount {
			return nil, fmt.Errorf("no free port on loopback: %w", lastErr)
		}
		port := firstPort + cursor.next
		cursor.next = (cursor.next + 1) % portCount
		listener, err := net.Listen("tcp", Loopback(port))
		if err != nil {
			lastErr = err
			continue
		}
		_ = listener.Close()
		ports = append(ports, port)
	}
	return ports, nil
}

// Loopback is the address of a port on 127.0.0.1.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
