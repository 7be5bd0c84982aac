package pki

import (
	"fmt"
	"time"
)

// longestNotice is the most time ahead at which the end of a certificate is warned of.
const longestNotice = 30 * 24 * time.Hour

// Expiry is the life of one of a server's own certificates. Members send it as JSON: fields may be added, but never changed.
type Expiry struct {
	// Name is "member" or "serving".
	Name      string    `json:"name"`
	NotBefore time.Time `json:"notBefore"`
	NotAfter  time.Time `json:"notAfter"`
	// Remedy says how it is renewed.
	Remedy string `json:"remedy"`
	// Trust stands for the authorities that a member trusts. It changes with each step of a rotation.
	Trust string `json:"trust,omitempty"`
}

// Past reports whether the certificate has expired.
func (e Expiry) Past() bool { return time.Now().After(e.NotAfter) }

// Near reports whether it is in the last quarter of its life, and in its last 30 days, or has expired.
func (e Expiry) Near() bool {
	return time.Until(e.NotAfter) < min(e.NotAfter.Sub(e.NotBefore)/4, longestNotice)
}

func (e Expiry) String() string {
	verb := "expires"
	if e.Past() {
		verb = "expired"
	}
	return fmt.Sprintf("the %s certificate %s at %s: %s", e.Name, verb, e.NotAfter.UTC().Format(time.RFC3339), e.Remedy)
}
