package apiserver

import (
	"context"
	"net/http"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/backup"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func isBackupPath(path string) bool { return strings.TrimSuffix(path, "/") == backup.Path }

func asksForBackup(ctx context.Context) bool {
	parsed := addressOf(ctx)
	return parsed.path == "" && isBackupPath(parsed.rest)
}

// admitBackup comes before the authorizers, so that no webhook or open path can give away every tenant's data.
func (h *handler) admitBackup(ctx context.Context, attributes authorizer.Attributes) error {
	switch who := attributes.GetUser(); {
	case addressOf(ctx).member != nil:
		return Refuse(attributes, "a backup does not pass through a front proxy: ask each shard at its own address, "+
			"with the admin.kubeconfig in its root directory")
	case !userinfo.In(who, userinfo.Masters) || len(who.GetExtra()[userinfo.ScopesExtra]) > 0:
		return Refuse(attributes, "reading a whole shard takes a member of "+userinfo.Masters+
			" without scopes: use --context shard-base with the shard's own admin.kubeconfig")
	}
	return h.authorize(ctx, attributes)
}

func (h *handler) serveBackup(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Content-Type", "application/octet-stream")
	if req.Method == http.MethodHead {
		return
	}
	begun := false
	err := h.DB.Dump(req.Context(), func(dump kv.Dump) error {
		begun, dump.Taken, dump.Keyring = true, time.Now(), h.Keyring
		return backup.Write(w, dump)
	})
	switch {
	case err != nil && begun:
		klog.ErrorS(err, "A backup broke off") // its reader can tell
	case err != nil:
		fail(w, req, err)
	}
}
