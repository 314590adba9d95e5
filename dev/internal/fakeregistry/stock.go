package fakeregistry

import "net/http"

// The calls that a count of capacity makes.
const (
	ListHosts   Call = "GET /api/v1/hosts"
	ListClients Call = "GET /api/v1/clients"
	ListTargets Call = "GET /api/v1/zones/{zone}/oversubscription-targets"
)

// Stock is what one zone has.
type Stock struct {
	Hosts   []Host
	Clients []Client
	// Targets has the oversubscription by GPU type, and Target the zone's own.
	Targets map[string]float64
	Target  float64
}

// Host serves GPUs.
type Host struct {
	Name, Type, Status string
	GPUs               int
	Cordoned           bool
}

// Client uses GPUs.
type Client struct {
	Type           string
	GPUs           int
	Decommissioned bool
}

// SetStock replaces what the zone with this id has.
func (r *Registry) SetStock(zoneID string, stock Stock) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stock[zoneID] = stock
}

func (r *Registry) listHosts(in input) reply {
	var hosts []map[string]any
	for _, h := range r.stock[in.ZoneID].Hosts {
		hosts = append(hosts, map[string]any{
			"hostId": "id-" + h.Name, "hostname": h.Name, "gpuType": h.Type, "gpuCount": h.GPUs, "status": h.Status,
			"configurations": map[string]bool{"cordoned": h.Cordoned},
		})
	}
	return reply{http.StatusOK, map[string]any{"hosts": hosts}}
}

func (r *Registry) listClients(in input) reply {
	var clients []map[string]any
	for _, c := range r.stock[in.ZoneID].Clients {
		client := map[string]any{"gpuType": c.Type, "gpuCount": c.GPUs, "decommissionedAt": nil}
		if c.Decommissioned {
			client["decommissionedAt"] = "2026-01-01T00:00:00Z"
		}
		clients = append(clients, client)
	}
	return reply{http.StatusOK, map[string]any{"clients": clients}}
}

func (r *Registry) listTargets(in input) reply {
	var targets []map[string]any
	for gpuType, target := range r.stock[in.ZoneID].Targets {
		targets = append(targets, map[string]any{"gpuType": gpuType, "oversubscriptionTarget": target})
	}
	return reply{http.StatusOK, map[string]any{"oversubscriptionTargets": targets, "defaultOversubscriptionTarget": r.stock[in.ZoneID].Target}}
}
