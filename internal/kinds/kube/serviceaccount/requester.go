package serviceaccount

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// requesterAnnotation names the user who asked for the token in a Secret. Such
// a token has no expiry, so it holds only while that user could get it again.
const requesterAnnotation = "authentication.kcp.io/requester"

// recordRequester has the last word on the annotation, whatever a client sends.
func recordRequester(r *admissionchain.Request[corev1.Secret]) error {
	who, token := r.GetUserInfo(), r.New.Data[corev1.ServiceAccountTokenKey]
	delete(r.New.Annotations, requesterAnnotation)
	switch {
	case r.New.Type != corev1.SecretTypeServiceAccountToken:
	case r.Old != nil && len(token) > 0 && bytes.Equal(token, r.Old.Data[corev1.ServiceAccountTokenKey]):
		object.KeepAnnotations(r.Old, r.New, requesterAnnotation)
	case userinfo.In(who, userinfo.Masters, userinfo.Admins), r.ThroughVirtualWorkspace:
		// The workspace's roles have no say over these.
	default:
		encoded, err := json.Marshal(userinfo.Warrant{User: who.GetName(), Groups: who.GetGroups(), Extra: who.GetExtra()})
		object.Annotate(r.New, requesterAnnotation, string(encoded))
		return err
	}
	return nil
}

func (a *Accounts) checkRequester(ctx context.Context, h holder, annotation string) error {
	var requester userinfo.Warrant
	if err := json.Unmarshal([]byte(annotation), &requester); err != nil {
		return fmt.Errorf("service account token: the annotation %s: %w", requesterAnnotation, err)
	}
	who := &user.DefaultInfo{Name: requester.User, Groups: requester.Groups, Extra: requester.Extra}
	// The answer to each of these has the token.
	for _, way := range []struct{ verb, name string }{
		{"get", h.Secret.Name}, {"create", ""}, {"patch", h.Secret.Name}, {"update", h.Secret.Name},
	} {
		decision, _, err := a.deps.Authorizer.Authorize(logicalcluster.With(ctx, h.Cluster), authorizer.AttributesRecord{
			User: who, Verb: way.verb, ResourceRequest: true, APIVersion: "v1", Resource: "secrets", Namespace: h.Namespace, Name: way.name,
		})
		if err != nil {
			return &kv.Outage{Of: "authorization", Cause: err}
		}
		if decision == authorizer.DecisionAllow {
			return nil
		}
	}
	return fmt.Errorf("service account token: %q, who asked for it, has lost access to the Secret %s/%s in %s",
		requester.User, h.Namespace, h.Secret.Name, h.Cluster)
}
