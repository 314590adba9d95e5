// Package chart embeds the CRDs, so that the binary can install them.
package chart

import "embed"

// CRDs holds one YAML file for each resource, under crds/.
//
//go:embed crds/*.yaml
var CRDs embed.FS
