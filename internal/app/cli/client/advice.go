package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Advise adds the next step to the failures that any request can meet.
func Advise(err error) error {
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted")
	}
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" {
		return fmt.Errorf("cannot reach the server (%w): run coppice start, or check the address in the kubeconfig", dial)
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w: check that the kubeconfig is this server's", certificate)
	}
	switch {
	case apierrors.IsUnauthorized(err):
		return errors.New("the server does not accept your credentials, which may have expired or been revoked: get a new kubeconfig")
	case apierrors.IsForbidden(err) && strings.HasSuffix(err.Error(), "access denied"):
		return fmt.Errorf("%w: ask an admin of the workspace for a role that allows it", err)
	}
	return err
}

// DidYouMean returns `: did you mean "x"?` for the name that is nearest to a typo, or else ": " and the advice.
func DidYouMean(typed string, names []string, advice string) string {
	best, least := "", len(typed)/3+2
	for _, name := range names {
		if edits := distance(typed, name); edits < least && edits < len(typed) {
			best, least = name, edits
		}
	}
	if best == "" {
		return ": " + advice
	}
	return fmt.Sprintf(": did you mean %q?", best)
}

// distance counts the insertions, deletions, replacements and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	edits := make([][]int, len(a)+1)
	for i := range edits {
		edits[i] = make([]int, len(b)+1)
		for j := range edits[i] {
			switch {
			case i == 0 || j == 0:
				edits[i][j] = i + j
			case a[i-1] == b[j-1]:
				edits[i][j] = edits[i-1][j-1]
			default:
				edits[i][j] = 1 + min(edits[i-1][j-1], edits[i-1][j], edits[i][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					edits[i][j] = min(edits[i][j], edits[i-2][j-2]+1)
				}
			}
		}
	}
	return edits[len(a)][len(b)]
}
