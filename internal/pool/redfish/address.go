// Package redfish works out where a node's BMC is.
package redfish

import (
	"errors"
	"net/url"
	"strings"
)

// FillTemplate returns a node's BMC address.
func FillTemplate(template, node string) string {
	host, _, _ := strings.Cut(node, ".")
	return strings.NewReplacer("{node}", node, "{host}", host).Replace(template)
}

// Address takes https for an address without a scheme. Its error does not quote the address, which may be from a Secret.
func Address(address string) (*url.URL, error) {
	address = strings.TrimSpace(address)
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	u, err := url.Parse(address)
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Host == "" || u.User != nil || strings.ContainsAny(address, "{}") {
		return nil, errors.New("the address must look like https://{node}-bmc.example.com, with no password " +
			"and no other placeholder than {node} and {host}")
	}
	return u, nil
}
