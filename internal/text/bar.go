package text

import (
	"strconv"
	"strings"
)

// Bar draws a share in 30 characters, with its percentage.
func Bar(part, whole int) string {
	const width = 30
	whole = max(whole, part, 1)
	filled := part * width / whole
	return "[" + strings.Repeat("#", filled) + strings.Repeat("-", width-filled) + "] " + strconv.Itoa(part*100/whole) + "%"
}
