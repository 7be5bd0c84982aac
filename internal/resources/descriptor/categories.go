package descriptor

import (
	"slices"
	"strings"
)

// Discovery has no place for annotations, so a resource's categories say that it is internal.
const (
	// InternalCategory has every internal resource.
	InternalCategory = "internal"
	// InternalSuffix turns a category into the one that has its internal members.
	InternalSuffix = "-internal"
)

// InternalCategories returns what discovery shows for an internal resource that declares these categories.
func InternalCategories(declared []string) []string {
	var shown []string
	for _, category := range declared {
		shown = append(shown, category+InternalSuffix)
	}
	return append(shown, InternalCategory)
}

// DeclaredCategories is the inverse of InternalCategories. It returns other categories as they are.
func DeclaredCategories(shown []string) (declared []string, internal bool) {
	for _, category := range shown {
		declared = append(declared, strings.TrimSuffix(category, InternalSuffix))
	}
	if last := len(declared) - 1; last >= 0 && slices.Equal(InternalCategories(declared[:last]), shown) {
		return declared[:last], true
	}
	return shown, false
}
