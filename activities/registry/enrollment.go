package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const maxID = 256

// Token is a single-use enrollment token.
type Token struct {
	ID     string
	Secret Secret
	// ExpiresAt is zero if the registry named no time.
	ExpiresAt time.Time
}

// EnsureZone returns the id of the zone with this name, and makes the zone if there is none.
func (c *Client) EnsureZone(ctx context.Context, name string) (string, error) {
	if name == "" {
		return "", errors.New("a zone needs a name")
	}
	if id, err := c.findZone(ctx, name); id != "" || err != nil {
		return id, err
	}
	var made struct {
		ZoneID string `json:"zoneId"`
	}
	request := map[string]string{"displayName": name}
	err := c.call(ctx, http.MethodPost, "/zones/ensure", request, &made)
	if hasStatus(err, http.StatusNotFound) || hasStatus(err, http.StatusMethodNotAllowed) {
		err = c.call(ctx, http.MethodPost, "/zones", request, &made) // another revision of the API
	}
	if err != nil && !hasStatus(err, http.StatusConflict) {
		return "", err
	}
	// Two callers may each have made one. Listing again makes them agree.
	if id, err := c.findZone(ctx, name); id != "" || err != nil {
		return id, err
	}
	if !validID(made.ZoneID) {
		return "", fmt.Errorf("the registry accepted zone %q, but gives no id for it", name)
	}
	return made.ZoneID, nil
}

// findZone returns the id of the zone with this name, or nothing.
func (c *Client) findZone(ctx context.Context, name string) (id string, err error) {
	ids, err := c.zones(ctx)
	return ids[name], err
}

// zones maps each name to the smallest id among the zones that have it. It is nil if the answer has no list.
func (c *Client) zones(ctx context.Context) (map[string]string, error) {
	var reply struct {
		Zones list[struct {
			ZoneID      string `json:"zoneId"`
			DisplayName string `json:"displayName"`
		}] `json:"zones"`
	}
	if err := c.call(ctx, http.MethodGet, "/zones", nil, &reply); err != nil || !reply.Zones.present {
		return nil, err
	}
	ids := map[string]string{}
	for _, zone := range reply.Zones.items {
		if id := ids[zone.DisplayName]; validID(zone.ZoneID) && (id == "" || zone.ZoneID < id) {
			ids[zone.DisplayName] = zone.ZoneID
		}
	}
	return ids, nil
}

// Mint makes a token for one host. If the reply is lost, nobody can use or revoke that token, so
// give it a lifetime. Zero leaves that to the registry.
func (c *Client) Mint(ctx context.Context, zoneID string, lifetime time.Duration) (Token, error) {
	request := map[string]any{"zoneId": zoneID, "role": "server"}
	if lifetime > 0 {
		request["expiresInSeconds"] = int64((lifetime + time.Second - 1) / time.Second)
	}
	var reply struct {
		ID        string `json:"enrollmentTokenId"`
		Secret    string `json:"enrollmentToken"`
		ExpiresAt string `json:"expiresAt"`
	}
	if err := c.call(ctx, http.MethodPost, "/enrollment-tokens", request, &reply); err != nil {
		return Token{}, err
	}
	if !validID(reply.ID) || reply.Secret == "" {
		return Token{}, errors.New("the registry's answer lacks the token or its id")
	}
	expiresAt, _ := time.Parse(time.RFC3339, reply.ExpiresAt) // no reason to lose a token that exists
	return Token{ID: reply.ID, Secret: Secret(reply.Secret), ExpiresAt: expiresAt}, nil
}

// Revoke ends a token, and deletes the host that redeemed it. A token that is gone is no error.
func (c *Client) Revoke(ctx context.Context, tokenID string) error {
	if !validID(tokenID) {
		return fmt.Errorf("%.300q is not the id of a token", tokenID)
	}
	err := c.call(ctx, http.MethodDelete, "/enrollment-tokens/"+url.PathEscape(tokenID)+"/node", nil, nil)
	if hasStatus(err, http.StatusNotFound) {
		return nil
	}
	return err
}

func validID(id string) bool { return strings.Trim(id, ".") != "" && len(id) <= maxID }
