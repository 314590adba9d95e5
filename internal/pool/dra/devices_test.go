package dra

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
)

func TestNoCountDropsAnAllocatedDevice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(0, 300).Draw(t, "count")
		allocated := rapid.MapOf(rapid.IntRange(0, 400), rapid.Just(true)).Draw(t, "allocated")
		picked := slices.Compact(numbers(count, allocated))
		if len(picked) != max(count, len(allocated)) {
			t.Fatalf("picked %d devices", len(picked))
		}
		for n := range allocated {
			if !slices.Contains(picked, n) {
				t.Fatalf("dropped %d", n)
			}
		}
	})
}

func TestEverySpellingGetsAValidNameOfItsOwn(t *testing.T) {
	seen := map[string]string{}
	for _, s := range []string{"us-west", "US_West", "us_west", "us.west", "", "none", "é", "-a-", strings.Repeat("a", 64), strings.Repeat("a", 49) + "_" + strings.Repeat("b", 13)} {
		name := slug(s)
		if other, taken := seen[name]; taken || len(validation.IsDNS1123Label(name)) > 0 {
			t.Errorf("%q becomes %q, which is not valid, or is also %q", s, name, other)
		}
		seen[name] = s
	}
}
