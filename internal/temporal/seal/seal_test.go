package seal

import (
	"bytes"
	"strings"
	"testing"
)

func TestASealedTokenOpensOnlyForItsKeyNodeAndID(t *testing.T) {
	key, _ := NewKey()
	other, _ := NewKey()
	sealed, err := Seal(key.Public(), "gpu-1", "id", "hunter2")
	if err != nil || bytes.Contains(sealed, []byte("hunter2")) {
		t.Fatalf("got %q and %v", sealed, err)
	}
	if secret, err := key.Open("gpu-1", "id", sealed); secret != "hunter2" {
		t.Fatalf("got %q and %v", secret, err)
	}
	for _, wrong := range []struct {
		key      *Key
		node, id string
		sealed   []byte
	}{
		{other, "gpu-1", "id", sealed}, {key, "gpu-2", "id", sealed}, {key, "gpu-1", "other", sealed},
		{key, "gpu-1", "id", sealed[:len(sealed)-1]}, {key, "gpu-1", "id", nil},
	} {
		if _, err := wrong.key.Open(wrong.node, wrong.id, wrong.sealed); err == nil {
			t.Errorf("it opened with %+v", wrong)
		}
	}
}

func TestSealRefusesABadKeyAndAHugeToken(t *testing.T) {
	key, _ := NewKey()
	if _, err := Seal([]byte("short"), "gpu-1", "id", "token"); err == nil {
		t.Error("it took a short key")
	}
	if _, err := Seal(key.Public(), "gpu-1", "id", strings.Repeat("x", MaxSecret+1)); err == nil {
		t.Error("it took a huge token")
	}
}
