package admissionchain

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// MarkTrustedWebhooks returns the Mutate of a kind that names webhooks. It has the last word on
// egress.TrustAnnotation, which the kind must list as Writable. webhooks returns the part of an object
// that says how they are called, and their URLs.
func MarkTrustedWebhooks[T, W any, P interface {
	*T
	metav1.Object
}](webhooks func(*T) (part W, urls []string)) func(*Request[T]) error {
	return func(r *Request[T]) error {
		next, urls := webhooks(r.New)
		// A virtual workspace may lend an administrator's name to a tenant's controller.
		trusted := userinfo.In(r.GetUserInfo(), userinfo.Masters, userinfo.Admins) && !r.ThroughVirtualWorkspace
		if r.Old != nil {
			old, oldURLs := webhooks(r.Old)
			if egress.Trusted(P(r.Old).GetAnnotations()) {
				trusted = trusted || equality.Semantic.DeepEqual(old, next)
			} else if slices.ContainsFunc(urls, func(url string) bool { return slices.Contains(oldURLs, url) }) {
				// An administrator who edits a tenant's object does not vouch for its URLs, unless they say so.
				trusted = trusted && egress.Trusted(P(r.New).GetAnnotations())
			}
		}
		if trusted && len(urls) > 0 {
			object.Annotate(P(r.New), egress.TrustAnnotation, "true")
		} else {
			delete(P(r.New).GetAnnotations(), egress.TrustAnnotation)
		}
		return nil
	}
}
