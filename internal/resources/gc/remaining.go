package gc

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Remaining counts the objects that have been asked to go and have not gone.
type Remaining struct {
	// Resources counts them by resource, and Finalizers by what holds them.
	Resources, Finalizers map[string]int
	// Example names one of them.
	Example string
	// Unreadable, if set, says which of them cannot be read, and why. Its finalizers are unknown, so it stays.
	Unreadable string
}

// ResourcesMessage says what remains, in the words of Kubernetes' namespace conditions.
func (r *Remaining) ResourcesMessage() string {
	return "Some resources are remaining: " + list(r.Resources, "%s has %d resource instances")
}

// FinalizersMessage says what holds it, for a container such as "namespace".
func (r *Remaining) FinalizersMessage(container string) string {
	return "Some content in the " + container + " has finalizers remaining: " + list(r.Finalizers, "%s in %d resource instances")
}

// Message says both, and names one object to start with.
func (r *Remaining) Message(container string) string {
	message := r.ResourcesMessage() + ", such as " + r.Example
	if len(r.Finalizers) > 0 {
		message += ". " + r.FinalizersMessage(container)
	}
	if r.Unreadable != "" {
		message += ". Deletion failed: " + r.Unreadable
	}
	return message
}

func list(counts map[string]int, format string) string {
	const most = 20
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf(format, name, counts[name]))
	}
	if len(parts) > most {
		parts = append(parts[:most], fmt.Sprintf("and %d more", len(parts)-most))
	}
	return strings.Join(parts, ", ")
}
