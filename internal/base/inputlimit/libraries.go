package inputlimit

import (
	"sync"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apiserver/pkg/cel/environment"
)

// maxBuiltBytes bounds what a patch copies, and what one call in CEL makes. It is the size of a body.
const maxBuiltBytes = 3 << 20

// BoundLibraries sets the limits that the libraries keep for the whole process. Call it before they are used.
func BoundLibraries() error { return boundLibraries() }

var boundLibraries = sync.OnceValue(func() error {
	// Each copy of a JSON patch can double the object.
	jsonpatch.AccumulatedCopySizeLimit = maxBuiltBytes

	// The validators of custom resources take no environment, but ask for this shared one.
	shared := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())
	bounded, err := boundCEL(shared)
	if err == nil {
		*shared = *bounded
	}
	return err
})
