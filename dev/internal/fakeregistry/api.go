package fakeregistry

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// handler runs with the registry locked.
type handler func(input) reply

// input has the fields of every request.
type input struct {
	DisplayName      string `json:"displayName"`
	ZoneID           string `json:"zoneId"`
	Role             string `json:"role"`
	ExpiresInSeconds int    `json:"expiresInSeconds"`
	tokenID          string
}

type reply struct {
	status int
	body   any
}

type zone struct {
	ID   string `json:"zoneId"`
	Name string `json:"displayName"`
}

func refusal(status int, message string) reply {
	return reply{status, map[string]string{"error": http.StatusText(status), "message": message}}
}

func (r reply) write(w http.ResponseWriter) {
	if r.status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(r.status)
	_ = json.NewEncoder(w).Encode(r.body)
}

func (r *Registry) listZones(input) reply {
	return reply{http.StatusOK, map[string]any{"zones": slices.Clone(r.zones)}}
}

func (r *Registry) ensureZone(in input) reply {
	if i := slices.IndexFunc(r.zones, func(z zone) bool { return z.Name == in.DisplayName }); i >= 0 {
		return reply{http.StatusOK, r.zones[i]}
	}
	return r.createZone(in)
}

func (r *Registry) createZone(in input) reply {
	if slices.ContainsFunc(r.zones, func(z zone) bool { return z.Name == in.DisplayName }) {
		return refusal(http.StatusConflict, "the zone exists")
	}
	made := zone{fmt.Sprintf("zone-%04d", len(r.zones)+1), in.DisplayName}
	r.zones = append(r.zones, made)
	return reply{http.StatusCreated, made}
}

func (r *Registry) mint(in input) reply {
	if in.Role != "server" || !slices.ContainsFunc(r.zones, func(z zone) bool { return z.ID == in.ZoneID }) {
		return refusal(http.StatusBadRequest, "a token needs the role server and a zone that exists")
	}
	token := Token{
		ID: fmt.Sprintf("token-%04d", len(r.tokens)+1), Secret: "enroll-" + rand.Text(), ZoneID: in.ZoneID,
		ExpiresAt: time.Now().Add(time.Duration(cmp.Or(in.ExpiresInSeconds, 3600)) * time.Second),
	}
	r.tokens = append(r.tokens, token)
	return reply{http.StatusCreated, map[string]any{"enrollmentTokenId": token.ID, "enrollmentToken": token.Secret, "expiresAt": token.ExpiresAt}}
}

func (r *Registry) revoke(in input) reply {
	i := slices.IndexFunc(r.tokens, func(t Token) bool { return t.ID == in.tokenID && !t.Revoked })
	if i < 0 {
		return refusal(http.StatusNotFound, "no such token")
	}
	r.tokens[i].Revoked = true
	return reply{http.StatusOK, map[string]string{"enrollmentTokenId": in.tokenID}}
}
