package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gpuward/gpuward/internal/pool/capacity"
)

const maxZones = 256

// list tells an empty list from an answer that has none, which must not read as "no hosts".
type list[T any] struct {
	items   []T
	present bool
}

func (l *list[T]) UnmarshalJSON(data []byte) error {
	l.present = true
	return json.Unmarshal(data, &l.items)
}

// Stock reads the hosts, the clients and the targets of the named zones, or of all. It fails as a whole.
func (c *Client) Stock(ctx context.Context, zones []string) (capacity.Stock, error) {
	stock := capacity.Stock{InUse: map[capacity.Key]int{}, Targets: map[capacity.Key]float64{}}
	ids, err := c.zones(ctx)
	switch {
	case err != nil:
		return stock, err
	case ids == nil:
		return stock, errors.New("the registry's answer has no list of zones: check its address")
	case len(zones) == 0 && len(ids) > maxZones:
		return stock, fmt.Errorf("the registry has %d zones, and the limit is %d: name the pool's in capacity.zones", len(ids), maxZones)
	}
	for zone, id := range ids {
		if len(zones) > 0 && !slices.Contains(zones, zone) {
			continue
		}
		for _, read := range []func(context.Context, string, string, *capacity.Stock) error{c.readHosts, c.readClients, c.readTargets} {
			if err := read(ctx, zone, id, &stock); err != nil {
				return stock, err
			}
		}
	}
	return stock, nil
}

type gpus struct {
	Type  string `json:"gpuType"`
	Count int32  `json:"gpuCount"`
}

func (c *Client) readHosts(ctx context.Context, zone, id string, stock *capacity.Stock) error {
	var reply struct {
		Hosts list[struct {
			gpus
			Hostname, Status string
			Configurations   struct{ Cordoned bool }
		}]
	}
	if err := c.call(ctx, http.MethodGet, "/hosts?zoneId="+url.QueryEscape(id), nil, &reply); err != nil {
		return err
	} else if !reply.Hosts.present {
		return fmt.Errorf("the registry's answer has no list of hosts for zone %.80q", zone)
	}
	for _, h := range reply.Hosts.items {
		if strings.TrimSpace(h.Type) == "" {
			continue // the registry places no client there
		}
		up := slices.Contains([]string{"", "active", "online", "ready", "healthy"}, strings.ToLower(strings.TrimSpace(h.Status)))
		stock.Hosts = append(stock.Hosts, capacity.Host{
			Name: h.Hostname, Key: capacity.KeyOf(zone, h.Type), GPUs: int(h.Count), Out: !up || h.Configurations.Cordoned,
		})
	}
	return nil
}

func (c *Client) readClients(ctx context.Context, zone, id string, stock *capacity.Stock) error {
	var reply struct {
		Clients list[struct {
			gpus
			DecommissionedAt string
		}]
	}
	if err := c.call(ctx, http.MethodGet, "/clients?zoneId="+url.QueryEscape(id), nil, &reply); err != nil {
		return err
	} else if !reply.Clients.present {
		return fmt.Errorf("the registry's answer has no list of clients for zone %.80q", zone)
	}
	for _, client := range reply.Clients.items {
		if client.DecommissionedAt == "" && client.Count > 0 {
			stock.InUse[capacity.KeyOf(zone, client.Type)] += int(client.Count)
		}
	}
	return nil
}

func (c *Client) readTargets(ctx context.Context, zone, id string, stock *capacity.Stock) error {
	var reply struct {
		OversubscriptionTargets []struct {
			gpus
			OversubscriptionTarget float64
		}
		DefaultOversubscriptionTarget float64
	}
	if err := c.call(ctx, http.MethodGet, "/zones/"+url.PathEscape(id)+"/oversubscription-targets", nil, &reply); err != nil {
		return err
	}
	for _, t := range reply.OversubscriptionTargets {
		stock.Targets[capacity.KeyOf(zone, t.Type)] = t.OversubscriptionTarget
	}
	stock.Targets[capacity.Key{Zone: zone}] = reply.DefaultOversubscriptionTarget
	return nil
}
