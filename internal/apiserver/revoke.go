package apiserver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/recheck"
)

// A watch lasts only while it would be let in again. The member that its client
// has reached answers for the credential, and the workspace's shard for the rights.
// The checks have contexts of their own, so they are neither queued nor audited.

// lasts reports a watch, or a stream through a mount, to which the same applies.
func lasts(ctx context.Context) bool {
	info, _ := request.RequestInfoFrom(ctx)
	return info.Verb == "watch" || isStream(info)
}

// serveWhile ends the watch in the ordinary way. Its client resumes, and is told the reason then.
func (f *front) serveWhile(key recheck.Key, check recheck.Check, next http.Handler, w http.ResponseWriter, req *http.Request) {
	ctx, release := f.rechecks.Hold(req.Context(), key, check)
	defer release()
	next.ServeHTTP(w, setContext(ctx, req))
}

// keyOf quotes its parts, so that no two lists of them run together.
func keyOf(parts ...any) recheck.Key { return sha256.Sum256(fmt.Appendf(nil, "%q", parts)) }

func describeUser(who user.Info) string {
	return fmt.Sprintf("%q %q %q %q", who.GetName(), who.GetUID(), who.GetGroups(), who.GetExtra())
}

// keepCredential puts aside a watch's headers, of which authentication removes those that count.
func keepCredential(req *http.Request) {
	if lasts(req.Context()) {
		stateOf(req.Context()).credential = &http.Request{Method: req.Method, URL: req.URL, Header: req.Header.Clone(), TLS: req.TLS}
	}
}

// withCredentialCheck follows authentication. It ends a watch whose credential no longer stands for the same user.
func (f *front) withCredentialCheck(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		shown := stateOf(req.Context()).credential
		if shown == nil {
			next.ServeHTTP(w, req)
			return
		}
		var certificate []byte
		if shown.TLS != nil && len(shown.TLS.PeerCertificates) > 0 {
			certificate = shown.TLS.PeerCertificates[0].Raw
		}
		if addressOf(req.Context()).member != nil {
			f.serveWhile(sha256.Sum256(certificate), f.memberCheck(shown), next, w, req)
			return
		}
		who, _ := request.UserFrom(req.Context())
		known, tokens := describeUser(who), shown.Header.Get("Authorization")+fmt.Sprint(shown.Header["Sec-Websocket-Protocol"])
		check := f.userCheck(shown, known)
		if certificate != nil && shown.Header.Get("Authorization") == "" && len(shown.Header["Sec-Websocket-Protocol"]) == 0 {
			check.Version = f.certificateVersion(shown)
		}
		f.serveWhile(keyOf("credential", sha256.Sum256(certificate), tokens, known), check, next, w, req)
	})
}

func (f *front) memberCheck(shown *http.Request) recheck.Check {
	return recheck.Check{Run: func(context.Context) error {
		if _, err := f.peers.Caller(shown); err != nil {
			return errors.Join(recheck.ErrRevoked, err)
		}
		return nil
	}}
}

func (f *front) userCheck(shown *http.Request, known string) recheck.Check {
	return recheck.Check{Run: func(ctx context.Context) error {
		response, ok, err := f.authenticator.AuthenticateRequest(shown.Clone(ctx))
		if outage := outageIn(err); outage != nil {
			return outage
		}
		if !ok || describeUser(response.User) != known {
			return errors.Join(recheck.ErrRevoked, err)
		}
		return nil
	}}
}

// certificateVersion saves verifying signatures again, while the files of the authorities are the same and the chain has not expired.
func (f *front) certificateVersion(shown *http.Request) func() int64 {
	expiry := shown.TLS.PeerCertificates[0].NotAfter
	for _, issuer := range shown.TLS.PeerCertificates[1:] {
		if issuer.NotAfter.Before(expiry) {
			expiry = issuer.NotAfter
		}
	}
	return func() int64 {
		if time.Now().After(expiry) {
			return math.MinInt64 + f.reloads()
		}
		return f.reloads()
	}
}

// withRightsCheck follows authorization. It ends a watch whose user has lost a right that it took.
func (h *handler) withRightsCheck(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		if !lasts(ctx) {
			next.ServeHTTP(w, req)
			return
		}
		attributes, err := filters.GetAuthorizerAttributes(ctx)
		if err != nil {
			fail(w, req, err)
			return
		}
		info, _ := request.RequestInfoFrom(ctx)
		asked := &rights{
			cluster: logicalcluster.From(ctx), address: addressOf(ctx), attributes: attributes, impersonation: stateOf(ctx).impersonation,
		}
		if scope := scopeOf(ctx); scope != nil {
			asked.attributes, asked.stillOpen = scope.caller, scope.StillOpen
		}
		key := keyOf("rights", asked.address.service, asked.cluster, info.Path, info.Name, info.FieldSelector,
			info.LabelSelector, describeUser(asked.attributes.GetUser()), asked.impersonator())
		h.serveWhile(key, h.checkOf(asked), next, w, req)
	})
}

func (h *handler) checkOf(asked *rights) recheck.Check {
	check := recheck.Check{Run: func(ctx context.Context) error {
		err := h.confirm(ctx, asked)
		if apierrors.IsForbidden(err) {
			return errors.Join(recheck.ErrRevoked, err)
		}
		return err
	}}
	// A virtual workspace may ask another shard. All else that authorization reads is in the store.
	if !h.AuthorizerCallsOut && (asked.address.virtual == nil || h.Peers.Alone()) {
		check.Version = h.DB.Revision
	}
	return check
}

// rights are what a watch was let in by.
type rights struct {
	cluster    logicalcluster.ID
	address    *address
	attributes authorizer.Attributes
	// impersonation is what it took to become the user in attributes.
	impersonation []authorizer.Attributes
	// stillOpen is that of its AccessScope, or nil.
	stillOpen func(context.Context) error
}

func (r *rights) impersonator() string {
	if len(r.impersonation) == 0 {
		return ""
	}
	return describeUser(r.impersonation[0].GetUser())
}

func (h *handler) confirm(ctx context.Context, asked *rights) error {
	ctx = logicalcluster.With(withState(ctx, asked.address), asked.cluster)
	for _, right := range asked.impersonation {
		if err := h.authorize(ctx, right); err != nil {
			return err
		}
	}
	switch {
	case asked.stillOpen != nil:
		return asked.stillOpen(ctx)
	case asked.address.virtual != nil:
		_, err := h.enter(ctx, asked.address.virtual, asked.attributes)
		return err
	}
	return h.authorize(ctx, asked.attributes)
}
