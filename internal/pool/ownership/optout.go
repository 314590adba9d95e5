package ownership

import "slices"

// OptOutLabels are the labels that OptedOut looks at, for those who must say the same in another language.
func OptOutLabels() []string { return slices.Clone(optOutLabels) }
