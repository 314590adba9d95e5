package process

import (
	"slices"
	"testing"
)

func TestOnlyPagesThatTheFileCanRestoreAreUnmapped(t *testing.T) {
	entry := func(header, anonymous, swap string) string {
		return header + "\nRss: 64 kB\nAnonymous: " + anonymous + " kB\nSwap: " + swap + " kB\nVmFlags: rd ex mr mw me\n"
	}
	smaps := entry("1000-2000 r-xp 00000000 08:01 77 /bin/a b", "0", "0") +
		entry("2000-3000 r--p 00001000 08:01 77 /bin/a b", "4", "0") +
		entry("3000-4000 r--p 00002000 08:01 77 /bin/a b", "0", "4") +
		entry("4000-5000 rw-p 00003000 08:01 77 /bin/a b", "0", "0") +
		entry("5000-6000 r-xp 00000000 00:00 0 [vdso]", "0", "0")
	if got := cleanMappings(smaps); !slices.Equal(got, []mapping{{0x1000, 0x2000}}) {
		t.Errorf("got %x", got)
	}
	unmapCleanPages() // and this process lives on
}
