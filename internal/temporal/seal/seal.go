// Package seal encrypts an enrollment token to one agent, so that it can pass through a workflow's
// history. It uses HPKE (RFC 9180) with X25519, HKDF-SHA256 and AES-256-GCM.
package seal

import (
	"crypto/ecdh"
	"crypto/hpke"
	"errors"
	"fmt"
)

// MaxSecret is the length of the longest secret.
const MaxSecret = 8 << 10

// overhead is the encapsulated key and the authentication tag.
const overhead = 32 + 16

// Key is an agent's private key.
type Key struct{ private hpke.PrivateKey }

// NewKey makes a key that exists only in memory.
func NewKey() (*Key, error) {
	private, err := hpke.DHKEM(ecdh.X25519()).GenerateKey()
	if err != nil {
		return nil, fmt.Errorf("cannot make a key: %w", err)
	}
	return &Key{private}, nil
}

// Public is what Seal needs.
func (k *Key) Public() []byte { return k.private.PublicKey().Bytes() }

// Seal encrypts a secret. It opens only with the private key, and for the same node and token id.
func Seal(public []byte, node, tokenID, secret string) ([]byte, error) {
	if secret == "" || len(secret) > MaxSecret {
		return nil, fmt.Errorf("a token must have 1 to %d bytes", MaxSecret)
	}
	key, err := hpke.DHKEM(ecdh.X25519()).NewPublicKey(public)
	if err != nil {
		return nil, fmt.Errorf("the agent's public key is unusable: %w", err)
	}
	return hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES256GCM(), info(node, tokenID), []byte(secret))
}

// Open returns the secret that was sealed to this key.
func (k *Key) Open(node, tokenID string, sealed []byte) (string, error) {
	if len(sealed) > overhead && len(sealed) <= MaxSecret+overhead {
		if secret, err := hpke.Open(k.private, hpke.HKDFSHA256(), hpke.AES256GCM(), info(node, tokenID), sealed); err == nil {
			return string(secret), nil
		}
	}
	return "", errors.New("the token was not sealed to this agent's present key")
}

func info(node, tokenID string) []byte {
	return fmt.Appendf(nil, "gpuward enrollment token v1 %q %q", node, tokenID)
}
