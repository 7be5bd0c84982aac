package apiserver

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Action is something that a workspace does at a fixed path. No virtual workspace offers one.
type Action struct {
	Method, Path string
	// Rights returns what the caller must be allowed in the workspace, given the query. Without it the path itself is authorized.
	Rights func(url.Values) []authorizer.AttributesRecord
	// WhileHidden actions are the only way into a workspace that is being restored, and no other has them.
	WhileHidden bool
	// Serve has written nothing if it returns an error.
	Serve func(http.ResponseWriter, Call) error
}

// Call is an authorized request for an Action.
type Call struct {
	*kv.Reader
	Cluster logicalcluster.ID
	User    user.Info
	Query   url.Values
	Body    []byte
}

// JSON sends what answer returns.
func JSON[T any](answer func(Call) (T, error)) func(http.ResponseWriter, Call) error {
	return func(w http.ResponseWriter, call Call) error {
		body, err := answer(call)
		if err == nil {
			responsewriters.WriteRawJSON(http.StatusOK, body, w)
		}
		return err
	}
}

// actionFor returns nil for any other request.
func (h *handler) actionFor(attributes authorizer.Attributes) *Action {
	if attributes.IsResourceRequest() {
		return nil
	}
	for i, action := range h.Actions {
		if action.Path == attributes.GetPath() && strings.EqualFold(action.Method, attributes.GetVerb()) {
			return &h.Actions[i]
		}
	}
	return nil
}

func (h *handler) admitAction(ctx context.Context, attributes authorizer.Attributes) error {
	action := h.actionFor(attributes)
	if addressOf(ctx).virtual != nil {
		return Refuse(attributes, userinfo.AccessDenied)
	}
	if action.Rights == nil {
		return h.authorizeInWorkspace(ctx, attributes)
	}
	for _, right := range action.Rights((&url.URL{RawQuery: stateOf(ctx).rawQuery}).Query()) {
		right.User = attributes.GetUser()
		if err := h.authorizeInWorkspace(ctx, right); err != nil {
			return err
		}
	}
	return nil
}

// refuseHidden keeps everyone from seeing a part of a snapshot. A sealed workspace gets this far only in the instant of its move.
func (h *handler) refuseHidden(ctx context.Context, attributes authorizer.Attributes) error {
	hidden, sealed := h.DB.IsHidden(string(logicalcluster.From(ctx)))
	if action := h.actionFor(attributes); hidden && !sealed && (action == nil || !action.WhileHidden) {
		unavailable := apierrors.NewServiceUnavailable("the workspace is being restored from a snapshot")
		unavailable.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
		return unavailable
	}
	return nil
}

// serveAction reports false if the request is for none.
func (h *handler) serveAction(w http.ResponseWriter, req *http.Request, path string) (served bool, err error) {
	ctx := req.Context()
	action := h.actionFor(authorizer.AttributesRecord{Verb: req.Method, Path: path})
	call := Call{Reader: h.DB.Read(ctx), Cluster: logicalcluster.From(ctx), Query: req.URL.Query()}
	if action == nil || !logicalcluster.ValidName(string(call.Cluster)) {
		return false, nil
	}
	stateOf(ctx).measurement.subject.Store(&subject{subresource: action.Path})
	call.User, _ = request.UserFrom(ctx)
	if req.ContentLength != 0 {
		req.Header.Set("Content-Type", runtime.ContentTypeJSON) // which decides how the body is checked
		if call.Body, err = readChecked(req); err != nil {
			return true, err
		}
	}
	return true, action.Serve(w, call)
}
