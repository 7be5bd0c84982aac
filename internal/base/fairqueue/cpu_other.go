//go:build !unix

package fairqueue

import "time"

var processStart = time.Now()

// processCPU takes one core to be busy all the time.
func processCPU() time.Duration { return time.Since(processStart) }
